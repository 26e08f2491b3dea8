"""Reads the quota preset that a config names, from our file or the user's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mailcrew.llm.providers import loose
from mailcrew.records.config.quota import Preset, QuotaConfig
from mailcrew.records.errors import Invalid, MailcrewError
from mailcrew.settings.document import Document

BUILT_IN = Path(__file__).with_name("presets.json")


def load_preset(config: QuotaConfig) -> Preset:
    """The preset with its overrides. While `quota.enabled` is off it has no limits, and no file is read."""
    if not config.enabled:
        return Preset()
    path = config.presets_file
    data = _read(path or BUILT_IN)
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


def idle_overrides(config: QuotaConfig, preset: Preset) -> list[str]:
    """Keys of `quota.overrides` that a preset does not have: misspelt, or without effect."""
    if not config.enabled:
        return []
    return list(_missing(_merged({}, config.overrides), preset.model_dump(), "quota.overrides"))


def _missing(given: dict[str, Any], known: dict[str, Any], path: str) -> Iterator[str]:
    for key, value in given.items():
        if key not in known:
            yield f"{path}.{key}"
        elif isinstance(value, dict):
            yield from _missing(value, known[key], f"{path}.{key}")


def _read(path: Path) -> dict[str, Any]:
    document = Document(path)
    if document.data is None:
        raise Invalid(document.findings)
    return document.data


def _merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A null removes its key. Keys that start with `_` or `$` are comments."""
    merged = {}
    for key in {**base, **overrides}:
        value = overrides.get(key, base.get(key))
        if isinstance(value, dict):
            value = _merged(loose.mapping(base.get(key)), loose.mapping(overrides.get(key)))
        if value is not None and not key.startswith(("_", "$")):
            merged[key] = value
    return merged
