"""Routes that read and send mail."""

import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, File, Form, Query, UploadFile

from mailcrew.ops import mailbox, sending
from mailcrew.ops.views import Mail, masked
from mailcrew.records.base import Priority, Record
from mailcrew.records.errors import Refused
from mailcrew.text import line
from mailcrew.transports.router import Router
from mailcrew.web.errors import NotFound
from mailcrew.web.markup import Element, markdown
from mailcrew.web.routes import TheTeam

router = APIRouter(tags=["mail"])


class Letter(Mail):
    body_tree: Element


class Boxes(Record):
    waiting: list[Letter]
    """In the order in which it will be taken."""
    archive: list[Letter]
    set_aside: list[Letter]


@router.get("/mailboxes")
def list_mailboxes(team: TheTeam) -> list[str]:
    """Every address that mail can be sent to."""
    with closing(Router(team.settings())) as router:
        return sorted({*router.folder.addresses(), *(member.address for member in router.members())})


@router.get("/mailboxes/{agent}")
def get_mailbox(team: TheTeam, agent: str, limit: Annotated[int, Query(ge=1, le=1000)] = 50) -> Boxes:
    """At most `limit` of each kind. Looking takes nothing out."""
    if agent not in list_mailboxes(team):
        raise NotFound(f"There is no mailbox {line(agent)!r}.")
    found = mailbox.check_mailbox(team.settings(), agent, limit)
    return Boxes(
        waiting=_rendered(found.waiting),
        archive=_rendered(mailbox.archive(team.settings(), agent, limit)),
        set_aside=_rendered(found.set_aside),
    )


@router.post("/mail", status_code=201)
def send_mail(
    team: TheTeam,
    subject: Annotated[str, Form()],
    body: Annotated[str, Form()] = "",
    to: Annotated[str, Form(description="Default: whoever has the workflow's first role.")] = "",
    priority: Annotated[Priority, Form()] = "NORMAL",
    workflow: Annotated[str, Form(description="The id of a workflow to start.")] = "",
    attachments: Annotated[list[UploadFile] | None, File(max_length=20)] = None,
) -> sending.Sent:
    able = [
        each for each in team.agents() if not workflow or (each.workflow and each.workflow.id == workflow)
    ]
    if not able:
        raise Refused(f"No agent on this machine follows the workflow {line(workflow)!r}.")
    with TemporaryDirectory(prefix="mailcrew-upload-") as folder:
        task = sending.NewTask(
            to=to or None,
            subject=subject,
            body=body.replace("\r\n", "\n"),
            priority=priority,
            workflow=bool(workflow),
            attachments=[_stored(each, Path(folder, str(n))) for n, each in enumerate(attachments or ())],
        )
        return masked(sending.send(able[0], task)[1])


def _rendered(found: list[Mail]) -> list[Letter]:
    return [Letter(**dict(each), body_tree=markdown(each.body)) for each in found]


def _stored(upload: UploadFile, folder: Path) -> Path:
    """Of the name that came with it, only the last part is kept."""
    name = (upload.filename or "").replace("\\", "/").rpartition("/")[2].replace("\0", "_")
    name = name.encode(errors="replace")[-200:].decode(errors="ignore")
    folder.mkdir()
    path = folder / (name if name.strip(". ") else "attachment")
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path
