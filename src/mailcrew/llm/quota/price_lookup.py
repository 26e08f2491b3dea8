"""Run as a short-lived child, `price_lookup.py MODEL [URL]`: prints a model's rates, or null.

genai-prices takes a third of a second and 38 MB to import, which the daemon should not keep.
"""

import json
import sys
from typing import Any

FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cachedInput": "cache_read_mtok",
    "cacheWrite": "cache_write_mtok",
}


def tiers(model: str, url: str | None) -> list[dict[str, float]] | None:
    """The rates by prompt size. The price list of the server at `url` is tried first."""
    from genai_prices import Usage, calc_price

    for name, where in [(model, url), (model, None), (model.rpartition("/")[2], None)]:
        try:
            price = calc_price(Usage(input_tokens=1), name, provider_api_url=where).model_price
        except LookupError:
            continue
        rates = {
            ours: rate for ours, theirs in FIELDS.items() if (rate := getattr(price, theirs)) is not None
        }
        if "input" in rates and "output" in rates:
            starts = {0} | {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
            return [
                {"above": start} | {name: _at(rate, start) for name, rate in rates.items()}
                for start in sorted(starts)
            ]
    return None


def _at(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


if __name__ == "__main__":
    print(json.dumps(tiers(sys.argv[1], sys.argv[2] or None)))
