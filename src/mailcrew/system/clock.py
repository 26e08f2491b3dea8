"""The wall clock. Durations use `time.monotonic` instead, so that a jump does not stretch them."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
