"""Decides, from the counters alone, whether a call may be made and with which model."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from mailcrew.llm.quota.counters import QuotaState, next_day, next_month
from mailcrew.records.base import Moment, Priority, Record, stamp
from mailcrew.records.config.quota import Cap, Preset, PriorityRule, QuotaConfig
from mailcrew.records.errors import OverBudget, Unavailable
from mailcrew.records.usage import Usage

Unit = Literal["tokens", "usd", "steps"]


class Gauge(Record):
    """One limit, and how much of it is used."""

    key: str
    """Where the limit is set: `quota.perDay.usd`, or the preset's `limits.dailyTokens`."""
    period: Literal["day", "month"]
    hard: bool
    unit: Unit
    used: float
    limit: float
    resets: Moment
    assumed: float = 0
    """The dollars in `used` that are for requests with no known price."""

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else 1.0

    @property
    def text(self) -> str:
        share = f"{amount(self.used, self.unit)} of {amount(self.limit, self.unit)}"
        return f"{share} ({self.key}){_of_it(self.assumed)}"


def _of_it(assumed: float) -> str:
    return f", {amount(assumed, 'usd')} of it estimated" if assumed else ""


def amount(value: float, unit: Unit) -> str:
    return Usage(usd=value).cost if unit == "usd" else f"{round(value, 2):,.15g} {unit}"


def gauges(
    state: QuotaState, config: QuotaConfig, preset: Preset, moment: datetime, assumed_share: float
) -> Iterator[Gauge]:
    limits = preset.limits
    rows: list[tuple[str, Literal["day", "month"], Unit, float | None]] = [
        ("quota.perMonth.tokens", "month", "tokens", config.per_month.tokens),
        ("quota.perMonth.usd", "month", "usd", config.per_month.usd),
        ("quota.perDay.tokens", "day", "tokens", config.per_day.tokens),
        ("quota.perDay.usd", "day", "usd", config.per_day.usd),
        # In a preset, zero has always meant no limit.
        ("limits.monthlyTokens", "month", "tokens", limits.monthly_tokens or None),
        ("limits.monthly", "month", "steps", limits.monthly or None),
        ("limits.dailyTokens", "day", "tokens", limits.daily_tokens or None),
        ("limits.daily", "day", "steps", limits.daily or None),
    ]
    for key, period, unit, limit in rows:
        if limit is not None:
            counted, resets = (state.day, next_day) if period == "day" else (state.month, next_month)
            used = {"tokens": counted.usage.tokens, "usd": counted.usage.usd, "steps": counted.steps}[unit]
            assumed = counted.usage.assumed_usd * assumed_share if unit == "usd" else 0
            hard = key.startswith("quota.")
            yield Gauge(
                key=key,
                period=period,
                hard=hard,
                unit=unit,
                used=used + assumed,
                limit=limit,
                resets=resets(moment),
                assumed=assumed,
            )


def check_task(cap: Cap, spent: Usage, assumed_share: float) -> None:
    assumed = spent.assumed_usd * assumed_share
    rows: list[tuple[Unit, float, float | None]] = [
        ("tokens", spent.tokens, cap.tokens),
        ("usd", spent.usd + assumed, cap.usd),
    ]
    for unit, used, limit in rows:
        if limit is not None and used >= limit:
            note = f"{_of_it(assumed)} for a model with no known price (`llm.prices`)" * bool(
                assumed and unit == "usd"
            )
            raise OverBudget(
                f"The task has reached its budget: {amount(used, unit)} of {amount(limit, unit)}{note}. "
                f"To go on, raise `quota.perTask.{unit}` and retry the task."
            )


def fallback_for(readings: list[Gauge], preset: Preset, priority: Priority) -> str | None:
    """The preset's fallback model, if it is due. Raises `Unavailable` if the work has to wait."""
    reached = [gauge for gauge in readings if gauge.share >= 1]
    if hard := [gauge for gauge in reached if gauge.hard]:
        raise _wait(hard[0])
    rule = preset.priority_rules.get(priority, PriorityRule())
    fallback = preset.model_fallback.fallback if preset.model_fallback.enabled else None
    waits_daily = rule.skip_if_daily_limit_reached or preset.behavior.on_daily_limit != "warn"
    if reached and reached[0].period == "month":
        if preset.behavior.on_monthly_limit == "fallback" and fallback:
            return fallback
        if preset.behavior.on_monthly_limit != "warn":
            raise _wait(reached[0])
    elif reached and not rule.bypass_daily_limit and waits_daily:
        raise _wait(reached[0])
    share = max((gauge.share for gauge in readings if gauge.period == "month" and not gauge.hard), default=0)
    switch_at = (
        preset.model_fallback.switch_at if rule.use_fallback_after is None else rule.use_fallback_after
    )
    return None if rule.always_use_primary or switch_at is None or share < switch_at else fallback


def _wait(gauge: Gauge) -> Unavailable:
    problem = f"The {gauge.period}'s quota is spent: {gauge.text}. Work resumes at {stamp(gauge.resets)}."
    return Unavailable("quota", problem, gauge.resets)
