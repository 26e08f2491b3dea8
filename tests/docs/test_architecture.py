"""The architecture page names only what is there, and its map of the disk leaves nothing out."""

import re

from tests.support.helpers import ROOT
from tests.support.repositories import DEV, doing, project
from tests.support.teams import office

__all__ = ["office", "project"]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_module_that_it_names_exists():
    named = re.findall(r"`([\w/]+/\w+\.py)`", PAGE)
    assert len(named) > 30
    assert [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "src/mailcrew"))
    ] == []


def test_the_map_has_all_that_a_delivery_leaves_in_the_workspace(project):
    project.create().staff("linear", [doing("echo 42 > answer; touch .env")])
    assert [project.do(task)[0] for task in ("one", "two")] == ["done", "done"]
    workspace, on_disk = project.root / DEV / "workspace", PAGE.partition("## On disk")[2]
    left = (
        path.name for pattern in ("*", ".mailcrew/*", "runs/[0-9]*/*") for path in workspace.glob(pattern)
    )
    # SQLite's own files, the checkouts' digests, and writes that are under way.
    names = {
        re.sub(r"-(wal|shm)$", "", name) for name in left if not re.fullmatch(r"[0-9a-f]{12}|\..*\.tmp", name)
    }
    assert {name for name in names if name not in on_disk} == set()
