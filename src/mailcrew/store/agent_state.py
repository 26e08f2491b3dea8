"""`notebook.json`, which holds the `AgentState`."""

from mailcrew.records.event import TaskEvent
from mailcrew.store.runs import Store


class AgentStateFile:
    def __init__(self, store: Store, agent: str) -> None:
        self._store = store
        self.state = state = store.agent_state()
        self._written = state.model_dump_json() if store.has_agent_state() else None
        while state.outstanding:
            task, out = state.outstanding.popitem()
            status = out.standing or "handed_on"
            state.tasks[task] = TaskEvent(task=task, agent=agent, at=out.sent_at, status=status, to=out.to)

    def save(self) -> None:
        """Writes only if something has changed."""
        if (text := self.state.model_dump_json()) != self._written:
            self._store.save_agent_state(self.state)
            self._written = text
