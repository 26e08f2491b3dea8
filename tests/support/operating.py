"""A person's view of an agent of the `crew` fixture, in process, which spares a command's start-up."""

import time

from mailcrew.ops import control, status, tasks
from mailcrew.settings.load import load
from tests.support.helpers import until

BLOCKED = {"finish": {"status": "blocked", "summary": "Which unit?"}}


def commands(*texts, **fields):
    return [{"command": text, **fields} for text in texts]


def look(agent, **options):
    return status.status(load(agent.path), **options)


def standing(agent, task):
    listed = tasks.list_tasks(load(agent.path), team=True, ended=50)
    return next((row for row in listed if row.id == task), None)


def reaches(agent, task, wanted):
    def there():
        time.sleep(0.08)  # a look costs far more than the conditions that `until` is paced for
        row = standing(agent, task)
        return row if row and row.status == wanted else None

    return until(there, f"{task} to be {wanted}")


def steer(agent, *order, **options):
    return control.steer(load(agent.path), *order, by="ann", **options)
