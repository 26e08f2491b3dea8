"""Converts an AWP evaluation into an `eval` gate."""

import ast
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from mailcrew.awp.shapes import Evaluation
from mailcrew.records.errors import Refused
from mailcrew.records.gates import PARAMETER, Metric
from mailcrew.workflow import expressions


class Rewriter(ast.NodeTransformer):
    """Rewrites expressions: AWP keys results by agent id, we use `result` (last agent) and `state`."""

    def __init__(self, agents: Collection[str], last: str) -> None:
        self._agents, self._last = agents, last
        self.mentioned: set[str] = set()

    def rewrite(self, expr: str) -> str:
        """Raises `Refused` if the expression cannot be used here."""
        try:
            rewritten = ast.unparse(self.visit(expressions.parse(expr)))
        except RecursionError:
            raise Refused("An expression is nested too deeply.") from None
        expressions.parse(rewritten)
        return rewritten

    def visit(self, node: ast.AST) -> Any:
        match node:
            case (
                ast.Attribute(value=ast.Name(id="result" | "state"), attr=name)
                | ast.Subscript(value=ast.Name(id="result" | "state"), slice=ast.Constant(value=str(name)))
                | ast.Call(
                    func=ast.Attribute(value=ast.Name(id="result" | "state"), attr="get"),
                    args=[ast.Constant(value=str(name)), *_],
                )
            ) if name in self._agents:
                if name == self._last:
                    return ast.Name("result")
                self.mentioned.add(name)
                return ast.Subscript(ast.Name("state"), ast.Constant(name))
            case ast.Compare(
                left=ast.Constant(value=str(name)),
                ops=[ast.In()],
                comparators=[ast.Name(id="result" | "state")],
            ) if name in self._agents:
                self.mentioned.add(name)
                return (
                    ast.Constant(True)
                    if name == self._last
                    else ast.parse(f"{name!r} in state", mode="eval").body
                )
        return self.generic_visit(node)


def eval_gate(spec: Evaluation, rewriter: Rewriter, left_out: list[str]) -> dict[str, Any] | None:
    metrics: list[dict[str, Any]] = []
    for given in spec.metrics:
        name, key = given.name or given.kind, PARAMETER[given.kind]
        params = {key: given.params[key]} if key and key in given.params else {}
        left_out += [f"metric {name}: params.{other}" for other in given.params if other != key]
        metric = {"name": name, "kind": given.kind, "weight": given.weight, "params": params}
        try:
            checked = Metric.model_validate(metric).params
            if checked.expr:
                params["expr"] = rewriter.rewrite(checked.expr)
            if checked.assertions:
                params["assertions"] = list(map(rewriter.rewrite, checked.assertions))
        except ValidationError:
            left_out.append(f"metric {name}: it has no usable params.{key}")
        except Refused as error:
            left_out.append(f"metric {name}: {error}")
        else:
            metrics.append(metric)
    if not any(metric["weight"] for metric in metrics):
        left_out.append("observability.evaluation: no metric with a weight could be carried over")
        return None
    return {"metrics": metrics, "thresholds": spec.thresholds.model_dump(include={"accept", "retry", "fail"})}
