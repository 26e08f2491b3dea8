"""Safe expressions over `result`, `state` and `score`.

They have no loops and nothing in them makes a value grow, so their cost is bounded by their length.
The task context holds only strings, so text that spells a JSON value counts as that value.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from mailcrew.records.base import as_text
from mailcrew.records.errors import Refused
from mailcrew.text import line
from mailcrew.workflow.verdicts.replies import decode

MAX_LENGTH = 2000
_MAX_DEPTH = 10
_ROOTS = ("result", "state", "score")
_CONSTANTS = {"true": True, "false": False, "null": None}
_METHODS = ("get", "keys", "values", "count", "startswith", "endswith", "lower", "upper", "strip")
_SPELLING = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')|(?P<path>(?:\b[^\W\d]\w*+|[\])])(?:\.\w++)++)"""
    r"|&&|\|\||[=!]==|!(?!=)|[\r\n]"
)
_PYTHON = {"&&": " and ", "||": " or ", "!": " not ", "===": "==", "!==": "!="}


def _meant(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return decode(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def _alike(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: compare(a, b) if type(a) is type(b) else compare(_meant(a), _meant(b))


def _numeric(calculate: Callable[..., float]) -> Callable[..., float]:
    return lambda *operands: calculate(*map(float, operands))


def _within(part: Any, whole: Any) -> bool:
    if isinstance(whole, list):
        return any(_alike(operator.eq)(part, entry) for entry in whole)
    return as_text(part) in (whole if isinstance(whole, dict) else as_text(whole))


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Eq: _alike(operator.eq), ast.NotEq: _alike(operator.ne),
    ast.Lt: _alike(operator.lt), ast.LtE: _alike(operator.le),
    ast.Gt: _alike(operator.gt), ast.GtE: _alike(operator.ge),
    ast.Add: _numeric(operator.add), ast.Sub: _numeric(operator.sub), ast.Mult: _numeric(operator.mul),
    ast.Div: _numeric(operator.truediv), ast.Mod: _numeric(operator.mod), ast.USub: operator.neg,
    ast.In: _within, ast.NotIn: lambda part, whole: not _within(part, whole),
    ast.Is: operator.is_, ast.IsNot: operator.is_not, ast.Not: operator.not_,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": lambda value: len(value if isinstance(value, list | dict) else as_text(value)),
    "sum": lambda values: sum(map(float, values)),
    "round": lambda value, digits=0: round(float(value), digits),
    "str": lambda value: value if isinstance(value, str) else line(as_text(value), MAX_LENGTH),
    "abs": abs, "all": all, "any": any, "bool": bool, "float": float, "int": int, "max": max, "min": min,
}  # fmt: skip
_SYNTAX = (
    ast.Attribute, ast.BinOp, ast.BoolOp, ast.And, ast.Or, ast.Call, ast.Compare, ast.Constant, ast.IfExp,
    ast.Dict, ast.List, ast.Load, ast.Name, ast.Subscript, ast.Tuple, ast.UnaryOp, *_OPERATORS,
)  # fmt: skip


def _respelled(match: re.Match[str]) -> str:
    if match["path"]:
        return re.sub(r"\.(\d+)\b", r"[\1]", match[0])
    return match["text"] or _PYTHON.get(match[0], " ")


def parse(expr: str) -> ast.expr:
    """Raises `Refused` for an expression that could never be evaluated."""
    if len(expr) > MAX_LENGTH:
        raise Refused(f"An expression may have {MAX_LENGTH:,} characters, and this one has {len(expr):,}.")
    try:
        tree = ast.parse(_SPELLING.sub(_respelled, expr).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Refused(f"`{line(expr)}` is not an expression: {getattr(error, 'msg', error)}.") from None
    for node in ast.walk(tree):
        if problem := _problem(node):
            raise Refused(f"`{line(expr)}` {problem}.")
    return tree


def _problem(node: ast.AST) -> str | None:
    if not isinstance(node, _SYNTAX) or (isinstance(node, ast.Dict) and node.keys):
        return f"uses syntax that expressions do not have ({type(node).__name__})"
    if isinstance(node, ast.Name) and node.id not in (*_ROOTS, *_CONSTANTS, *_FUNCTIONS):
        return f"uses the unknown name '{node.id}'; a value begins with result, state or score"
    if isinstance(node, ast.Call):
        method = isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS
        if not method and not (isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS):
            return f"may call only {', '.join(sorted(_FUNCTIONS))} and the methods {', '.join(_METHODS)}"
    return None


def _typed(values: Mapping[str, Any]) -> dict[str, Any]:
    """`1.10` stays text, since a number would lose its spelling. `a.b` is also `b` within `a`."""
    typed: dict[str, Any] = {}
    nested: dict[str, Any] = {}
    for name, text in values.items():
        value = _meant(text)
        typed[name] = text if isinstance(value, str | float) and as_text(value) != text else value
        *path, last = name.split(".", _MAX_DEPTH)
        if path:
            # Only tables made here are written to, never a caller's value.
            table = nested
            for step in path:
                if not isinstance(table.get(step), _Table):
                    table[step] = _Table()
                table = table[step]
            table[last] = typed[name]
    return typed | nested


class _Table(dict[str, Any]):
    """The values whose names share a prefix."""


def _member(holder: Any, key: Any) -> Any:
    holder = _meant(holder)
    if isinstance(holder, dict) and as_text(key) in holder:
        return holder[as_text(key)]
    if isinstance(holder, list) and isinstance(key, int) and -len(holder) <= key < len(holder):
        return holder[key]
    raise LookupError(f"there is no value named '{line(as_text(key), 60)}'")


def holds(expr: str, outputs: Mapping[str, Any], context: Mapping[str, str]) -> bool:
    """Whether `expr` is true. Raises `Refused` if it cannot be evaluated, as when a value is missing."""
    from simpleeval import InvalidExpression, SimpleEval

    tree, state = parse(expr), _typed(context)
    names = _CONSTANTS | {"result": _typed(outputs), "state": state, "score": state.get("score", {})}
    evaluator = SimpleEval(_OPERATORS, _FUNCTIONS, names)

    def value(node: ast.AST) -> Any:
        return evaluator.eval(expr, node)

    def call(node: ast.Call) -> Any:
        arguments = map(value, node.args)
        if not isinstance(node.func, ast.Attribute):
            return value(node.func)(*arguments)
        holder = value(node.func.value)
        answer = getattr(holder if isinstance(holder, list | dict) else as_text(holder), node.func.attr)(
            *arguments
        )
        return list(answer) if node.func.attr in ("keys", "values") else answer

    # A dot reads a key and nothing else, so no expression can reach a Python object's attributes.
    evaluator.nodes |= {
        ast.Attribute: lambda node: _member(value(node.value), node.attr),
        ast.Subscript: lambda node: _member(value(node.value), value(node.slice)),
        ast.List: lambda node: list(map(value, node.elts)),
        ast.Tuple: lambda node: list(map(value, node.elts)),
        ast.Dict: lambda node: {},
        ast.Call: call,
    }
    try:
        return bool(value(tree))
    except (
        InvalidExpression, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError
    ) as error:  # fmt: skip
        raise Refused(f"`{line(expr)}` cannot be evaluated: {line(str(error))}.") from None
