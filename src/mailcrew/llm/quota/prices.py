"""What usage costs: by `llm.prices`, else as the server reported, else by genai-prices."""

import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from pydantic import TypeAdapter

from mailcrew.records.base import Record
from mailcrew.records.config.models import LlmConfig
from mailcrew.records.errors import Refused
from mailcrew.records.usage import Usage
from mailcrew.system import process
from mailcrew.text import line

log = structlog.get_logger()

LOOKUP_MS = 30_000
EMBEDDED = "local:"
NAMELESS = ("scripted", "auto", "unknown")


class Tier(Record):
    """US dollars per million tokens, for prompts of more than `above` tokens."""

    above: int = 0
    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def cost(self, usage: Usage) -> float:
        fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        parts = [
            (fresh, self.input),
            (usage.cached_tokens, self.cached_input),
            (usage.cache_write_tokens, self.cache_write),
            (usage.output_tokens, self.output),
        ]
        return sum(tokens * (self.input if rate is None else rate) for tokens, rate in parts) / 1e6


class Prices:
    """Each model's rates are looked up once, in the background."""

    def __init__(self, config: LlmConfig) -> None:
        self._config = config
        self._lookups: dict[str, Future[list[Tier]]] = {}
        self._lock = threading.Lock()

    def expect(self, model: str) -> "Future[list[Tier]]":
        """Start the lookup, so that it is done by the time that the model has answered."""
        with self._lock:
            if model not in self._lookups:
                lookup = self._lookups[model] = Future()
                if price := self._config.prices.get(model):
                    lookup.set_result([Tier.model_validate(price.model_dump())])
                elif model.startswith(EMBEDDED):
                    lookup.set_result([Tier(input=0, output=0)])
                elif model in NAMELESS:
                    lookup.set_result([])
                else:
                    threading.Thread(target=self._look_up, args=(model, lookup), daemon=True).start()
            return self._lookups[model]

    def priced(self, model: str, usage: Usage) -> Usage:
        if usage.usd and model not in self._config.prices:
            return usage
        tiers = self.expect(model).result()
        if not tiers:
            return usage.model_copy(update={"unpriced": max(usage.requests, 1)})
        prompt = usage.input_tokens / max(usage.requests, 1)
        tier = next((tier for tier in reversed(tiers) if prompt > tier.above), tiers[0])
        return usage.model_copy(update={"usd": tier.cost(usage), "unpriced": 0})

    def _look_up(self, model: str, lookup: "Future[list[Tier]]") -> None:
        config = self._config
        endpoint = next((other for other in config.fallbacks if other.model == model != config.model), config)
        url = urlsplit(endpoint.base_url or "")
        server = f"{url.scheme}://{url.hostname}{url.path}" if url.hostname else ""
        script = Path(__file__).with_name("price_lookup.py")
        tiers = None
        try:
            done = process.run(
                [sys.executable, "-P", str(script), model, server], Path(), timeout_ms=LOOKUP_MS
            )
            if not done.ok:
                raise Refused("the lookup timed out" if done.timed_out else done.stderr[-200:])
            tiers = TypeAdapter(list[Tier] | None).validate_json(done.stdout)
        except (Refused, ValueError) as error:
            log.warning("price_lookup_failed", text=f"The price of {model} is unknown: {line(str(error))}")
        finally:
            lookup.set_result(tiers or [])
