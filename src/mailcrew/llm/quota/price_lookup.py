"""Run as a short-lived child, `price_lookup.py MODEL [URL]`: prints a model's rates and window.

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


def look_up(model: str, url: str | None) -> dict[str, Any]:
    """The rates from each size of prompt on, and the window. The server's own price list is asked first."""
    from genai_prices import Usage, calc_price

    for name, where in [(model, url), (model, None), (model.rpartition("/")[2], None)]:
        try:
            found = calc_price(Usage(input_tokens=1), name, provider_api_url=where)
        except LookupError:
            continue
        price = found.model_price
        rates = {
            ours: rate for ours, theirs in FIELDS.items() if (rate := getattr(price, theirs)) is not None
        }
        if "input" in rates and "output" in rates:
            starts = {0} | {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
            tiers = [
                {"above": start} | {name: _at(rate, start) for name, rate in rates.items()}
                for start in sorted(starts)
            ]
            return {"tiers": tiers, "window": found.model.context_window, "listedByServer": where == url}
    return {}


def _at(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


if __name__ == "__main__":
    print(json.dumps(look_up(sys.argv[1], sys.argv[2] or None)))
