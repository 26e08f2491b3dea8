"""Lists the mail in an agent's inbox, without taking any of it."""

from contextlib import closing, suppress

from mailcrew.ops import rows
from mailcrew.ops.discovery import local_agents
from mailcrew.ops.views import Mail, Mailbox, masked
from mailcrew.records.errors import Unavailable
from mailcrew.records.message import Delivery
from mailcrew.records.settings import Settings
from mailcrew.system import secrets
from mailcrew.text import cut
from mailcrew.transports.folder import FolderTransport
from mailcrew.transports.router import Router
from mailcrew.workflow import admission, notices


def check_mailbox(settings: Settings, agent: str | None = None, limit: int | None = None) -> Mailbox:
    secrets.learn(settings.config)
    agent = agent or settings.config.agent_id
    with closing(Router(settings)) as router:
        waiting, set_aside = (router.folder.listing(agent, box, limit) for box in ("queue", "rejected"))
        set_aside = router.folder.strays(agent) + set_aside
        with suppress(Unavailable):  # `status` reports a server that is away
            waiting += router.waiting(agent, limit or -1)
    return masked(Mailbox(agent=agent, waiting=[*map(_mail, waiting)], set_aside=[*map(_mail, set_aside)]))


def check_address(settings: Settings, agent: str) -> None:
    """Raises `Refused` for an unknown agent, so that a misspelt name does not look like an empty inbox."""
    if agent not in (each.config.agent_id for each in local_agents(settings)):
        with closing(Router(settings)) as router:
            router.address(agent)


def archive(settings: Settings, agent: str, limit: int) -> list[Mail]:
    """What the agent has taken, newest first."""
    secrets.learn(settings.config)
    return [masked(_mail(each)) for each in FolderTransport(settings.config).listing(agent, "archive", limit)]


def _mail(delivery: Delivery) -> Mail:
    message = delivery.message
    notice, carried = notices.is_notice(message), rows.assignment_in(message)
    task = carried.task_id if carried else message.task_id if notice else admission.task_id_for(message)
    return Mail(
        name=delivery.name,
        date=message.date,
        sender=message.sender,
        subject=message.subject,
        priority=message.priority,
        kind=message.kind,
        task=task or None,
        notice=notice,
        body=cut(carried.task_prompt if carried else message.body, 20_000),
        warnings=delivery.warnings,
    )
