"""Reads the quota preset that a config names, from our file or the user's."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mailcrew.llm import loose
from mailcrew.llm.files import read_json
from mailcrew.records.config.quota import Preset, QuotaConfig
from mailcrew.records.errors import MailcrewError

BUILT_IN = Path(__file__).with_name("presets.json")


def load_preset(config: QuotaConfig) -> Preset:
    """With its overrides. While `quota.enabled` is off it is one without limits, and no file is read."""
    if not config.enabled:
        return Preset()
    path = config.presets_file
    data = loose.mapping(read_json(path, "quota.presetsFile") if path else json.loads(BUILT_IN.read_bytes()))
    presets = loose.mapping(data.get("presets"))
    if not isinstance(presets.get(config.preset), dict):
        choice = (
            f"Set `quota.preset` to one of {', '.join(presets)}." if presets else "Add it under `presets`."
        )
        raise MailcrewError(
            f"There is no quota preset '{config.preset}'{f' in {path}' if path else ''}. {choice}"
        )
    weights = loose.mapping(loose.mapping(data.get("modelMultipliers")).get("models"))
    multipliers = {model: weight for model, weight in weights.items() if isinstance(weight, int | float)}
    try:
        return Preset.model_validate(
            _merged({**presets[config.preset], "multipliers": multipliers}, config.overrides)
        )
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        places = f"{path} or `quota.overrides`" if path else "`quota.overrides`"
        raise MailcrewError(
            f"Quota preset '{config.preset}': {key}: {first['msg']}. Correct it in {places}."
        ) from None


def _merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A null, and a key that starts with `_` or `$` as comments do, leave the default in force."""
    merged = {}
    for key in {**base, **overrides}:
        value = overrides.get(key, base.get(key))
        if isinstance(value, dict):
            value = _merged(loose.mapping(base.get(key)), loose.mapping(overrides.get(key)))
        if value is not None and not key.startswith(("_", "$")):
            merged[key] = value
    return merged
