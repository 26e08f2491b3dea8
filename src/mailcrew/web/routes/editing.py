"""Routes that edit configs, custom instructions, the roster and workflows."""

from functools import reduce

from fastapi import APIRouter
from pydantic import Field

from mailcrew.records.finding import Finding
from mailcrew.settings.reading import MAX_BYTES
from mailcrew.web import drafts, editable, workflows
from mailcrew.web.drafts import EditorText
from mailcrew.web.edits import Edit, apply
from mailcrew.web.requests import Body
from mailcrew.web.routes import TheTeam

router = APIRouter(tags=["files"])


class Text(Body):
    version: str
    """The version of the file that the editor started from."""
    text: str = Field(max_length=MAX_BYTES)


class Trial(Text):
    edits: list[Edit] = Field(default_factory=list, max_length=500)
    """Applied to the text before it is checked."""


class NewWorkflow(Body):
    name: str
    template: str


@router.get("/files")
def list_files(team: TheTeam) -> list[editable.Listed]:
    return [file.listed for file in editable.editables(team).values()]


@router.get("/files/{file}")
def get_file(team: TheTeam, file: str) -> EditorText:
    """Each secret in the text is replaced by a stand-in, which a save turns back."""
    found = editable.find(team, file)
    return drafts.examine(found, editable.read(found))


@router.put("/files/{file}")
def save_file(team: TheTeam, file: str, body: Text) -> EditorText:
    """Refused with 422 if the text has errors, and with 409 if the file has changed since `version`."""
    return drafts.save(editable.find(team, file), body.version, body.text)


@router.post("/files/{file}/check")
def check_file(team: TheTeam, file: str, body: Trial) -> EditorText:
    """Saves nothing."""
    found = editable.find(team, file)
    return drafts.examine(
        found, editable.unchanged(found, body.version), reduce(apply, body.edits, body.text)
    )


@router.post("/files/{file}/use")
def use_workflow(team: TheTeam, file: str) -> list[Finding]:
    """Make every agent on this machine follow this workflow. Returns the warnings."""
    return workflows.adopt(team, editable.find(team, file))


@router.get("/templates")
def list_templates() -> list[workflows.Template]:
    """The shipped workflows."""
    return list(workflows.templates().values())


@router.post("/workflows", status_code=201)
def create_workflow(team: TheTeam, body: NewWorkflow) -> editable.Listed:
    return workflows.create(team, body.name, body.template).listed
