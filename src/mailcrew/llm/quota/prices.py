"""What usage costs: by `llm.prices`, else as the server reported, else by genai-prices."""

from collections.abc import Mapping

from mailcrew.llm import model_data
from mailcrew.llm.model_data import Tier
from mailcrew.records.config.models import LlmConfig
from mailcrew.records.usage import Usage

ASSUMED = Tier(input=15, output=75, cached_input=1.5, cache_write=18.75)
"""What the caps in dollars count for a model with no known price. Few models cost more."""
PRICE_ADVICE = "Add its price to `llm.prices`, or zeros if it is free."


def assumption(model: str) -> str:
    return (
        f"The price of {model} is unknown, so the caps in dollars count it at ${ASSUMED.input:g} a million "
        f"input tokens and ${ASSUMED.output:g} a million output tokens."
    )


def unpriced_warning(model: str) -> str:
    return f"{assumption(model)} {PRICE_ADVICE}"


class Prices:
    def __init__(self, config: LlmConfig) -> None:
        self._config = config

    def expect(self, model: str) -> None:
        """Start the lookup, so that it is done by the time that the model has answered."""
        model_data.look_up(model, self._config)

    def tiers(self, model: str) -> list[Tier]:
        """Empty if the price is unknown."""
        if price := self._config.prices.get(model):
            return [Tier.model_validate(price.model_dump())]
        return model_data.look_up(model, self._config).result().tiers

    def priced(self, model: str, usage: Usage) -> Usage:
        if usage.usd and model not in self._config.prices:
            return usage
        if not (tiers := self.tiers(model)):
            unknown = {"unpriced": max(usage.requests, 1), "assumed_usd": ASSUMED.cost(usage)}
            return usage.model_copy(update=unknown)
        prompt = usage.input_tokens / max(usage.requests, 1)
        tier = next((tier for tier in reversed(tiers) if prompt > tier.above), tiers[0])
        return usage.model_copy(update={"usd": tier.cost(usage), "unpriced": 0})

    def assumed_share(self, by_model: Mapping[str, Usage]) -> float:
        """How much of the assumed cost still counts: 1, until `llm.prices` gives a model's real price."""
        assumed = counted = 0.0
        for model, usage in by_model.items():
            stated = usage.assumed_usd and model in self._config.prices
            assumed += usage.assumed_usd
            counted += usage.assumed_usd * (
                self.tiers(model)[0].cost(usage) / ASSUMED.cost(usage) if stated else 1
            )
        return counted / assumed if assumed else 1
