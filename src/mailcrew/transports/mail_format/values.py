"""Header values as people spell them. Each reader returns None for a value that it cannot be sure of."""

import re
from datetime import UTC, datetime

from mailcrew.records.base import Priority

_PRIORITIES: dict[str, Priority] = {
    **dict.fromkeys(("high", "highest", "urgent", "critical"), "HIGH"),
    **dict.fromkeys(("normal", "medium", "default"), "NORMAL"),
    **dict.fromkeys(("low", "lowest", "background"), "LOW"),
}
_ZONE_HOURS = {
    "UTC": 0,
    "UT": 0,
    "GMT": 0,
    "Z": 0,
    "WET": 0,
    "WEST": 1,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2\d{2,4}")


def priority(value: str) -> Priority | None:
    word = re.search(r"[^\W_]+", value)
    return _PRIORITIES.get(word[0].lower()) if word else None


def is_address(value: str) -> bool:
    return value == "all" or "_" in value or "@" in value


def date(value: str) -> datetime | None:
    """A time with no zone is UTC, so that every machine puts the queue in the same order."""
    if len(value) > 100:
        return None
    try:
        moment = _date(" ".join(value.split()))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, ArithmeticError):
        return None


def _date(value: str) -> datetime:
    if re.fullmatch(r"\d{10}(\d{3})?", value):
        return datetime.fromtimestamp(int(value) / 10 ** (len(value) - 10), UTC)
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        return _spelled(value)


def _spelled(value: str) -> datetime:
    from dateutil import parser

    numeric = _NUMERIC_DATE.search(value)
    day_first = bool(numeric and numeric[2] == ".")
    if numeric and not day_first and 12 >= int(numeric[1]) != int(numeric[3]) <= 12:
        raise ValueError("the day and the month could be either way round")
    # dateutil reads GMT+1 the POSIX way, as an hour behind; people and JavaScript mean ahead.
    value = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|\([^()]*\)$", "", value)
    value = re.sub(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3 ", value)
    # Two defaults show whether any part of the date was made up.
    first, second = (
        parser.parse(
            value, default=datetime(year, part, part, tzinfo=UTC), dayfirst=day_first, tzinfos=_offset
        )
        for year, part in ((2000, 1), (2004, 3))
    )
    if first != second:
        raise ValueError("the date is not whole")
    return first


def _offset(zone: str | None, seconds: int | None) -> int:
    if seconds is not None or zone is None:
        return seconds or 0
    if zone not in _ZONE_HOURS:
        raise ValueError("the time zone is unknown")
    return _ZONE_HOURS[zone] * 3600
