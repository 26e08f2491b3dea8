"""While an agent's model is down, the built-in loop does its work with `llm.fallbacks`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mailcrew.coders.builtin.coder import BuiltinCoder
from mailcrew.llm.providers.fallbacks import REST_SECONDS, Fallbacks
from mailcrew.records.chat import Reply, Request
from mailcrew.records.config.models import LlmConfig
from mailcrew.records.errors import Unavailable
from mailcrew.records.protocols import LLM, Coder
from mailcrew.records.stop import Stop
from mailcrew.records.work import Brief, Finish


@dataclass(frozen=True)
class _Down:
    """A primary model that is always down, so that the usual rules for fallbacks apply."""

    problem: str

    def complete(self, request: Request, stop: Stop) -> Reply:
        raise Unavailable("outage", self.problem)

    def close(self) -> None:
        return


class WithStandby:
    def __init__(self, coder: Coder, fallbacks: Sequence[LLM], config: LlmConfig) -> None:
        self._coder, self._fallbacks, self._config = coder, fallbacks, config
        self._problem = ""
        self._agent_due = 0.0

    def work(self, brief: Brief, cwd: Path, stop: Stop) -> Finish:
        if time.monotonic() >= self._agent_due:
            try:
                return self._coder.work(brief, cwd, stop)
            except Unavailable as error:
                if error.cause != "outage":
                    raise
                self._problem, brief = str(error), replace(brief, resumed=True)
        rest_until = (
            self._agent_due if time.monotonic() < self._agent_due else time.monotonic() + REST_SECONDS
        )
        # If no fallback answers either, the next step tries the agent first.
        self._agent_due = 0.0
        llm = Fallbacks([_Down(self._problem), *self._fallbacks])
        finish = BuiltinCoder(llm, self._config).work(brief, cwd, stop)
        self._agent_due = rest_until
        return finish

    def close(self) -> None:
        self._coder.close()
