"""Escalates the tasks that are stranded with an agent that has gone silent, or never was.

Silence is measured on our own clock, as the time for which a presence record has not changed. Every
agent measures it, but only one speaks: the manager, or else the first living agent by address.
"""

import time
from collections.abc import Mapping
from datetime import datetime

from mailcrew.daemon.desk import Desk, SideJob
from mailcrew.daemon.team.backlog import task_named
from mailcrew.records.base import stamp
from mailcrew.records.team import Presence
from mailcrew.text import line
from mailcrew.transports.router import Router
from mailcrew.workflow import mail

# Shares of stuckTimeoutMs. Twice the first must stay below 1: the watcher itself may die meanwhile.
_SILENT, _UNREAD, _LOOK = 0.4, 0.8, 0.05
_LONGEST_GAP_S = 15.0
_MOST_NAMED = 10
_OTHERS = "further tasks"
_RECENT_MAIL = 100


class Silence(SideJob):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._due = 0.0
        self._records: dict[str, tuple[datetime, float]] = {}
        """By agent: the time in its record, and when we first saw that."""
        self._unread: dict[str, dict[str, float]] = {}
        """For agents with no record: when we first saw each task in the queue."""
        self._told_by_others: set[str] = set()

    def tick(self, now: datetime) -> float | None:
        if time.monotonic() >= self._due:
            stuck = self._desk.policy.stuck_ms / 1000
            self._due = time.monotonic() + look_gap(stuck)
            if any(transport.problem() for transport in self._desk.router.transports):
                self._records, self._unread = {}, {}  # it is we who cannot hear
            else:
                self._look(stuck)
        return self._due - time.monotonic()

    def _look(self, stuck: float) -> None:
        router, policy = self._desk.router, self._desk.policy
        presences = {agent: seen for agent, seen in router.presences().items() if agent != policy.agent}
        silent = {agent for agent, seen in presences.items() if self._is_silent(seen, stuck)}
        living = [
            agent for agent, seen in presences.items() if agent not in silent and seen.activity != "stopped"
        ]
        if min([policy.agent, *living], key=lambda agent: (agent != policy.manager, agent)) != policy.agent:
            self._unread = {}
            return
        for agent in silent:
            seen = presences[agent]
            stranded = dict.fromkeys(queued_tasks(router, agent), "waits in the queue of")
            stranded = stranded | dict.fromkeys(seen.tasks, "is held by")
            how = "was stopped" if seen.activity == "stopped" else "was last heard from"
            self._report(agent, stranded, f"which {how} at {stamp(seen.seen_at)} by its own clock")
        for agent in set(router.folder.addresses()) - {policy.agent, *presences}:
            if agent != policy.manager or self._manager_has_work():
                self._look_at_queue(agent, stuck)

    def _is_silent(self, seen: Presence, stuck: float) -> bool:
        before = self._records.get(seen.agent)
        if before is None or before[0] != seen.seen_at:
            self._records[seen.agent] = seen.seen_at, time.monotonic()
            if before:
                self._withdraw(seen.agent, {})
            return False
        return time.monotonic() - before[1] > max(stuck * _SILENT, 2 * seen.renew_ms / 1000)

    def _manager_has_work(self) -> bool:
        """Otherwise an inbox with no agent behind it is a person's, and full of reports."""
        flow, role = self._desk.settings.workflow, self._desk.policy.manager_role
        states = flow.states.items() if flow else ()
        return any(state.role == role and flow and name not in flow.terminal_states for name, state in states)

    def _look_at_queue(self, agent: str, stuck: float) -> None:
        """The original's agents publish no record, so only mail that stays unread tells on them."""
        before, now = self._unread.get(agent, {}), time.monotonic()
        self._unread[agent] = since = {
            name: before.get(name, now) for name in queued_tasks(self._desk.router, agent)
        }
        late = [
            name
            for name in since
            if now - since[name] > stuck * _UNREAD or about(agent, name) in self._desk.agent_state.alerts
        ]
        why = "which has not taken it and publishes no presence, so it may not exist"
        self._report(agent, dict.fromkeys(late, "waits in the queue of"), why)

    def _report(self, agent: str, stranded: Mapping[str, str], why: str) -> None:
        names = sorted(stranded, key=lambda name: about(agent, name) not in self._desk.agent_state.alerts)
        sentences = {name: f"{name} {stranded[name]} {agent}" for name in names[:_MOST_NAMED]}
        if len(names) > _MOST_NAMED:
            sentences[_OTHERS] = f"Further tasks wait for {agent}"
        self._withdraw(agent, sentences)
        for name, sentence in sentences.items():
            text = f"{sentence}, {why}. Nothing is lost: start that agent, and the work goes on."
            if about(agent, name) not in self._desk.agent_state.alerts and not self._was_told(text):
                task_id = None if name == _OTHERS else name
                self._desk.alert(about(agent, name), line(f"{sentence}, which is silent"), text, task_id)

    def _was_told(self, text: str) -> bool:
        """By whoever watched before us."""
        if text not in self._told_by_others:
            folder, policy = self._desk.router.folder, self._desk.policy
            told = folder.listing(policy.manager) + folder.listing(policy.manager, "archive", _RECENT_MAIL)
            if not any(d.message.body == text and d.message.sender != policy.agent for d in told):
                return False
            self._told_by_others.add(text)
        return True

    def _withdraw(self, agent: str, kept: Mapping[str, str]) -> None:
        prefix = about(agent, "")
        for key in [key for key in self._desk.agent_state.alerts if key.startswith(prefix)]:
            if key.removeprefix(prefix) not in kept:
                self._desk.clear(key)


def about(agent: str, task: str) -> str:
    """The key of a stranded task's alert."""
    return f"silent {agent}/{task}"


def look_gap(stuck: float) -> float:
    return min(max(stuck * _LOOK, 0.05), _LONGEST_GAP_S)


def queued_tasks(router: Router, agent: str) -> list[str]:
    messages = (delivery.message for delivery in (*router.folder.listing(agent), *router.waiting(agent, -1)))
    return [
        line(task_named(message) or message.subject) for message in messages if not mail.is_notice(message)
    ]
