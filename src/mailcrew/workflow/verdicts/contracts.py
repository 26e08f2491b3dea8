"""JSON Schema contracts, with violations named by their path. No `$ref` is ever fetched."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from mailcrew.records.errors import Refused
from mailcrew.text import line

if TYPE_CHECKING:
    from jsonschema import ValidationError

MATCH_SECONDS = 2.0
_MOST_VIOLATIONS = 20


def matches(pattern: str, text: str) -> bool:
    """A search under a time limit. Raises `Refused` when that is reached."""
    import regex

    try:
        return regex.search(pattern, text, timeout=MATCH_SECONDS, concurrent=True) is not None
    except TimeoutError:
        raise Refused(f"The pattern /{line(pattern)}/ took over {MATCH_SECONDS:g} s. Simplify it.") from None
    except regex.error as error:
        raise Refused(f"/{line(pattern)}/ is not a regular expression: {error}.") from None


def _dialect(schema: Mapping[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise Refused("This is not a valid JSON Schema: $schema must be a string.")
    return validators.validator_for(schema, default=Draft202012Validator)


def check(schema: dict[str, Any]) -> None:
    """Raises `Refused` unless this is a JSON Schema. It is read as 2020-12 unless `$schema` says."""
    from jsonschema import SchemaError

    # The library matches keys itself for `unevaluatedProperties`, and with no time limit.
    spelled = json.dumps(schema)
    if '"patternProperties":' in spelled and '"unevaluatedProperties":' in spelled:
        raise Refused("patternProperties cannot go with unevaluatedProperties. Use additionalProperties.")
    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        raise Refused(f"This is not a valid JSON Schema: {error.json_path}: {line(error.message)}.") from None
    except (RecursionError, OverflowError, ValueError) as error:
        raise Refused(f"This is not a usable JSON Schema: {line(str(error))}.") from None


def _pattern(validator: object, pattern: str, value: object, schema: object) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{line(repr(value), 80)} does not match /{pattern}/")


def _pattern_properties(
    validator: Any, patterns: Mapping[str, object], value: object, schema: object
) -> Iterator["ValidationError"]:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, inner in patterns.items():
            if matches(pattern, key):
                yield from validator.descend(item, inner, path=key, schema_path=pattern)


def _additional_properties(
    validator: object, allowed: object, value: object, schema: Mapping[str, Any]
) -> Iterator["ValidationError"]:
    """Match the patterns under a time limit, then use the library's check, which no draft changes."""
    from jsonschema import Draft7Validator

    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        rest = {key: item for key, item in value.items() if not any(matches(each, key) for each in patterns)}
        named = {"properties": schema.get("properties", {})}
        yield from Draft7Validator.VALIDATORS["additionalProperties"](validator, allowed, rest, named)


_TIMED = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}


def violations(schema: dict[str, Any], value: object) -> list[str]:
    """Such as `$.done: required key is missing`. Raises `Refused` if the schema cannot be applied."""
    from jsonschema import validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    check(schema)
    bounded = validators.extend(_dialect(schema), _TIMED)  # type: ignore[no-untyped-call]
    # With `$schema` left in, a reference to the root would go back to the dialect's own `pattern`.
    validator = bounded({key: part for key, part in schema.items() if key != "$schema"}, registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _MOST_VIOLATIONS))
    except Unresolvable as error:
        raise Refused(
            f"The schema's $ref '{line(error.ref)}' is not within it. Nothing is fetched: put it in $defs."
        ) from None
    except (RecursionError, OverflowError) as error:
        raise Refused(f"The schema cannot be applied: {line(str(error))}.") from None
    return list(dict.fromkeys(text for error in errors for text in _described(error)))


def _described(error: "ValidationError") -> list[str]:
    where = line(error.json_path)
    required, given = error.validator_value, error.instance
    if error.validator == "required" and isinstance(required, list) and isinstance(given, dict):
        return [f"{where}.{key}: required key is missing" for key in required if key not in given]
    shown = repr(given)
    return [f"{where}: {line(error.message.replace(shown, line(shown, 80), 1), 300)}"]
