"""Chooses and opens the back end: the model that plans and judges, and the coder that does the work."""

from dataclasses import dataclass

from mailcrew.coders.builtin import BuiltinCoder
from mailcrew.llm.fallbacks import with_fallbacks
from mailcrew.llm.providers import open_llm, resolve
from mailcrew.records.config.root import Config
from mailcrew.records.protocols import LLM, Coder


@dataclass(frozen=True)
class Backend:
    name: str
    """What was chosen, for the log."""
    llm: LLM
    coder: Coder

    def close(self) -> None:
        try:
            self.coder.close()
        finally:
            self.llm.close()


def open_backend(config: Config) -> Backend:
    endpoint = resolve(config, lambda: False)
    llm = with_fallbacks(open_llm(endpoint, config), config)
    name = f"{endpoint.provider} ({endpoint.model})" if endpoint.model else endpoint.provider
    return Backend(name, llm, BuiltinCoder(llm, config))
