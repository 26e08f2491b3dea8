"""The tasks that the crash matrix disturbs. Each command and each model request writes to a journal.

A journal line is `STEP|what`, where STEP is a piece of the name of the step that should cause it.
"""

import json
import re
import uuid
from datetime import UTC, datetime

from mailcrew.records.message import Message, Order
from mailcrew.transports import mail_format
from mailcrew.workflow import mail
from tests.support.agents import flow
from tests.support.helpers import git

PUBLISHED = "note publish|ran"
COMMIT = (
    "git add -A && { git diff --cached --quiet || git commit -qm Tides; } && git push -q origin HEAD:tides"
)


def shell(title, command):
    return {"shell": f"echo '{title}|shell' >> ../../../journal; {command}"}


def tool(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def noted(name, command="true", **fields):
    return {"command": f"echo 'note {name}|ran' >> ../../../journal; {command}", **fields}


class Scenario:
    """`plans` maps a text in the task to item titles, and `calls` a title to the one call that does it."""

    watches_git = False
    once_only = PUBLISHED
    """The journal line that no kill may cause twice."""

    def __init__(self, crew):
        self.crew, self.journal = crew, crew.folder / "journal"
        self.plans, self.calls = {}, {}
        self.turns = self.arrange()
        """The agents, in the order in which each has something to do."""
        crew.model.play(self.answer)

    def arrange(self):
        raise NotImplementedError

    def worth_a_kill(self, turn, points):
        return points

    def carry_on(self, launcher):
        """Check that the agents can do more work afterwards."""

    def product(self):
        """What the task was for."""
        return {
            f"{agent.id}/{path.name}": path.read_text()
            for agent in self.crew.agents
            for path in agent.project.glob("*.txt")
        }

    def answer(self, request):
        """As a careful model would: a call that was interrupted is made again."""
        turns = request.turns
        text = "\n".join(turn.text for turn in turns)
        if request.purpose == "plan":
            self._note("plan|asked")
            return {"plan": next(titles for key, titles in self.plans.items() if key in text)}
        if request.purpose == "evaluate":
            self._note("evaluate|asked")
            return "true" if "6 metres" in text else "false"
        opened = max(index for index, turn in enumerate(turns) if "<item>" in turn.text)
        title = re.search(r"<item>\n\d+\. (.*)", turns[opened].text)[1]
        results = [t.text for t in turns[opened:] if t.role == "tool" and "interrupted" not in t.text]
        self._note(f"{title}|{'asked again' if results else 'asked'}")
        return {"finish": f"Saw: {results[-1]}"} if results else self.calls[title]

    def _note(self, line):
        with self.journal.open("a") as journal:
            journal.write(f"{line}\n")


class Rework(Scenario):
    """The developer implements, QA rejects, the developer reworks, QA accepts and publishes."""

    def arrange(self):
        self.plans = {
            "Rework it.": ["Add the unit"],
            "Check it.": ["Read the table"],
            "Implement it.": ["Write the table", "Write the notes"],
        }
        commands = {
            "Write the table": "echo 'high 6' > table.txt",
            "Read the table": "cat table.txt",
            "Add the unit": "echo 'high 6 metres' > table.txt",
        }
        self.calls = {title: shell(title, command) for title, command in commands.items()}
        self.calls["Write the notes"] = tool("write_file", path="notes.txt", content="From the harbour.")
        fetch = "git fetch -q && git checkout -qfB tides origin/tides"
        workflow = flow({
            "IMPLEMENTING": {
                "prompt": "Implement it.",
                "onEntryCommands": [noted("branch", "git checkout -qB tides origin/main")],
                "onExitCommands": [noted("push", COMMIT)],
            },
            "VERIFYING": {
                "role": "qa",
                "prompt": "Check it.",
                "onEntryCommands": [noted("fetch", fetch)],
                "exitEvaluation": {"prompt": "Has it a unit?", "mapping": {"true": "success", "false": "failure"}},
                "onExitCommands": [noted("publish", idempotent=False)],
                "transitions": {"onSuccess": "DONE", "onFailure": "REWORK"},
            },
            "REWORK": {
                "prompt": "Rework it.",
                "onExitCommands": [noted("push", COMMIT)],
                "transitions": {"onSuccess": "VERIFYING"},
            },
        })  # fmt: skip
        self.origin = self.crew.origin()
        team = [{"hostname": "dev", "role": "developer"}, {"hostname": "qa", "role": "qa"}]
        dev, qa = (
            self.crew.agent(
                role, workflow=workflow, teamMembers=team, workspace={"projectRepo": "../origin.git"}
            )
            for role in ("developer", "qa")
        )
        dev.drop("# Tides\n\nAdd a tide table.", "tides.md")
        return [dev, qa, dev, qa]

    def product(self):
        return [git(self.origin, *look) for look in (("log", "--format=%T %s", "tides"), ("branch",))]


class Mail(Scenario):
    """A plain task, in which the model gives another agent a task."""

    def arrange(self):
        self.plans = {"Count the lines": ["Count"], "tide table": ["Write the table", "Ask for a count"]}
        self.calls = {
            "Write the table": shell("Write the table", "echo 'high 6' > table.txt"),
            "Ask for a count": tool(
                "send_message",
                toHostname="qa",
                toRole="qa",
                subject="Count the lines",
                content="All of them.",
            ),
            "Count": shell("Count", "echo 1 > count.txt"),
        }
        dev, qa = self.crew.agent(teamMembers=[{"hostname": "qa", "role": "qa"}]), self.crew.agent("qa")
        dev.drop("# Tides\n\nAdd a tide table.", "tides.md")
        return [dev, qa, dev]


class Cancel(Scenario):
    """A task is cancelled while it is still queued."""

    def arrange(self):
        self.plans, self.calls = {"tide": ["Write"]}, {"Write": shell("Write", "true")}
        dev, now = self.crew.agent(), datetime.now(UTC)
        task = Message(id=uuid.uuid4().hex, date=now, to=dev.id, subject="Tides", body="Add a tide table.")
        dev.drop(mail_format.render(task), "tides.md")
        order = mail.control(Order(id="order", action="cancel", task=task.id, by="a person", at=now), dev.id)
        (dev.inbox / "control").mkdir()
        dev.drop(mail_format.render(order), "control/cancel.md")
        return [dev]


class Inherited(Scenario):
    """A workspace that the original left, with pending items in both forms of name."""

    def arrange(self):
        titles = ("write the table", "write the notes", "tidy up")
        self.calls = {title: shell(title, f"echo done > '{title}.txt'") for title in titles}
        dev = self.crew.agent()
        context = {"nextMessageSequence": 8, "messageTracking": {"007": {"mailboxFile": "tides.md"}}}
        leave(
            dev,
            {
                "session_context_developer.json": json.dumps(context),
                "tasks/completed/007_001_find_the_data.md": "Find it.",
                "tasks/pending/007_002_write_the_table.md": "Write it.",
                "tasks/pending/007_003_write_the_notes.md": "Write them.",
                "tasks/pending/004_tidy_up.md": "Tidy.",
            },
            archived={"tides.md": "From: lead_manager\nSubject: Tides\n---\n\nAdd a tide table."},
        )
        return [dev]


def leave(agent, files, archived=None):
    """Lay files out as the original would have left them."""
    for folder, texts in ((agent.workspace, files), (agent.inbox / "archive", archived or {})):
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
