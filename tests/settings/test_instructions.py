import re

import pytest

from mailcrew.project.instructions_file import TARGET, write_instructions
from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.records.stop import Stop
from mailcrew.settings.load import load
from tests.support.authoring import config_file, save
from tests.support.helpers import git

CUSTOM = {
    "projectContext": ["all1 {{ 7 * 7 }}"],
    "buildSystem": {"testCommand": "all2"},
    "codingStandards": {
        "language": "all3",
        "description": "all4",
        "preCommitChecklist": ["all5"],
        "sections": {"all6": ["all7"]},
    },
    "additionalSections": [{"title": "all8", "items": ["all9"]}],
    "gitWorkflow": {
        "developer": {"description": "dev1", "steps": ["dev2"], "rules": ["dev3"]},
        "qa": {"rules": ["qa1"]},
    },
    "testStandards": {"structure": ["dev4"], "minimumCases": ["dev5"], "rules": ["dev6"]},
    "preSubmissionChecklist": {"checks": ["dev7"]},
    "verificationChecklist": {"codeQuality": ["qa2"], "testQuality": ["qa3"], "traceability": ["qa4"]},
    "rejectionCriteria": {"blockingIssues": ["qa5"]},
    "rustQualityGates": {
        "steps": [{"command": "qa6", "interpret": "qa7"}],
        "coverageReview": ["qa8"],
        "codingStandardChecks": ["qa9"],
    },
}


@pytest.fixture
def settings(tmp_path):
    return load(config_file(tmp_path))


@pytest.fixture
def project(settings):
    settings.config.workspace.project.mkdir(parents=True)
    return settings.config.workspace.project


def untracked(project):
    return git(project, "status", "--porcelain", "--untracked-files=all")


@pytest.mark.parametrize("role", ["developer", "qa", "manager", "researcher", "requirements-analyst"])
def test_a_shipped_role_is_short_and_has_no_empty_sections(tmp_path, role):
    text = load(config_file(tmp_path, {"agent.role": role})).instructions
    assert len(text) < 900
    assert re.findall("## (.*)", text) == ["Responsibilities", "Not your job"]


@pytest.mark.parametrize(("role", "own"), [("developer", "dev"), ("qa", "qa"), ("writer", "all")])
def test_a_role_sees_the_common_sections_and_its_own(tmp_path, role, own):
    save(tmp_path / "custom_instructions.json", CUSTOM)
    text = load(config_file(tmp_path, {"agent.role": role})).instructions
    assert set(re.findall(r"(?:all|dev|qa)\d", text)) == set(re.findall(rf"(?:all|{own})\d", str(CUSTOM)))
    assert "{{ 7 * 7 }}" in text
    assert "\n\n\n" not in text


def test_the_file_is_written_once_and_stays_out_of_commits(settings, project):
    git(project, "init")
    written = write_instructions(settings, project)
    inode = written.stat().st_ino
    assert written == project / TARGET
    assert settings.instructions in written.read_text()
    assert write_instructions(settings, project).stat().st_ino == inode
    assert untracked(project) == ""


def test_it_stays_out_when_the_project_becomes_a_repository_later(settings, project):
    write_instructions(settings, project)
    git(project, "init")
    assert untracked(project) == ""


def test_a_change_of_role_rewrites_it(tmp_path, settings, project):
    write_instructions(settings, project)
    changed = load(config_file(tmp_path, {"agent.role": "qa"}))
    assert "QA engineer" in write_instructions(changed, project).read_text()


@pytest.mark.parametrize("standing", ["no repository", "untracked", "tracked", "tracked and deleted"])
def test_the_projects_own_file_is_left_as_it_is(settings, project, standing):
    own = save(project / TARGET, "Ours.\n")
    if standing != "no repository":
        git(project, "init")
    if standing.startswith("tracked"):
        git(project, "add", ".")
    if standing.endswith("deleted"):
        own.unlink()
    written = write_instructions(settings, project)
    assert written == settings.config.workspace.path / own.name
    assert settings.instructions in written.read_text()
    assert [file.read_text() for file in own.parent.iterdir()] == (
        [] if "deleted" in standing else ["Ours.\n"]
    )


@pytest.mark.parametrize("repository_first", [False, True])
def test_a_file_that_replaces_ours_can_be_committed(settings, project, repository_first):
    if repository_first:
        git(project, "init")
    write_instructions(settings, project).write_text("Ours now.\n")
    write_instructions(settings, project)
    git(project, "init")
    assert untracked(project) == f"?? {TARGET}"


def test_nothing_is_written_through_a_link(tmp_path, settings, project):
    (tmp_path / "elsewhere").mkdir()
    (project / ".github").symlink_to(tmp_path / "elsewhere")
    write_instructions(settings, project)
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_the_projects_own_ignore_file_is_not_changed(settings, project):
    git(project, "init")
    save(project / ".github/.gitignore", "cache/\n")
    assert write_instructions(settings, project) == project / TARGET
    assert (project / ".github/.gitignore").read_text() == "cache/\n"
    assert untracked(project) == "?? .github/.gitignore"


def test_the_project_can_still_be_cloned_afterwards(tmp_path, project):
    git(tmp_path, "init", "origin")
    git(tmp_path / "origin", "commit", "--allow-empty", "-m", "Start")
    settings = load(config_file(tmp_path, {"workspace.projectRepo": "./origin"}))
    write_instructions(settings, project)
    Checkout(project, tmp_path / "scratch").clone(settings.config.workspace.project_repo, Stop())
    assert write_instructions(settings, project) == project / TARGET
    assert untracked(project) == ""
