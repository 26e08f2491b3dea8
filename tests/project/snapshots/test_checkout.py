import os
import shutil
import subprocess
from datetime import timedelta

import pytest

from mailcrew.project.snapshots.checkout import Checkout
from mailcrew.records.errors import MailcrewError, Refused, Stopped
from mailcrew.records.stop import Stop
from mailcrew.system import clock
from tests.support.helpers import git

INSTRUCTIONS = ".github/copilot-instructions.md"
LINES = "".join(f"line {number}\n" for number in range(20))


def write(checkout, files):
    for name, content in files.items():
        (checkout.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout.folder / name).write_text(content)


def commit(checkout, files):
    write(checkout, files)
    git(checkout.folder, "add", "-A")
    git(checkout.folder, "commit", "-qm", "Change")
    return git(checkout.folder, "rev-parse", "HEAD")


def wipe(checkout, target="HEAD"):
    git(checkout.folder, "reset", "-q", "--hard", target)
    git(checkout.folder, "clean", "-qfd")


def changed(checkout, before):
    return {change.path: change.status for change in checkout.changes(before.tree, checkout.snapshot().tree)}


def refs(checkout):
    return git(checkout.folder, "for-each-ref", "--format=%(refname)", "refs/mailcrew").split()


def follow(checkout, advice):
    for sentence in advice.splitlines():
        subprocess.run(sentence.partition("back: ")[2], shell=True, cwd=checkout.folder, check=True)


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "project").mkdir()
    return Checkout(tmp_path / "project", tmp_path / "scratch")


@pytest.fixture
def unborn(plain):
    git(plain.folder, "init", "-q")
    return plain


@pytest.fixture
def repo(unborn):
    """With one commit, which counts as pushed."""
    commit(unborn, {"a.txt": LINES, "b.txt": "b\n", ".gitignore": "*.log\n"})
    git(unborn.folder, "update-ref", "refs/remotes/origin/main", "HEAD")
    return unborn


@pytest.fixture(params=["plain", "unborn", "repo"])
def anywhere(request):
    return request.getfixturevalue(request.param)


def test_changes_are_seen_in_any_folder(anywhere):
    write(anywhere, {"edited": "one\ntwo\n", "deleted": "x\n", "swapped": "x\n", ".gitignore": "*.log\n"})
    before = anywhere.snapshot()
    odd = ["-dash", "sp ace\ttab", "new\nline", "日本語", ":(glob)*", 'qu"ote']
    (anywhere.folder / "deleted").unlink()
    (anywhere.folder / "swapped").unlink()
    write(
        anywhere, {"edited": "one\n++ 2\n3\n", "swapped/in": "", "noise.log": "", **dict.fromkeys(odd, "o\n")}
    )
    (anywhere.folder / os.fsdecode(b"\xff")).write_bytes(b"\0\1")
    os.mkfifo(anywhere.folder / "pipe")
    after = anywhere.snapshot()
    assert changed(anywhere, before) == {
        "edited": "modified",
        **dict.fromkeys(["deleted", "swapped"], "deleted"),
        **dict.fromkeys([*odd, "swapped/in", "\ufffd"], "added"),
    }
    assert [
        (c.added, c.removed) for c in anywhere.changes(before.tree, after.tree) if c.path == "edited"
    ] == [(2, 1)]
    assert anywhere.added_lines(before.tree, after.tree, "edited") == ["++ 2", "3"]
    assert anywhere.added_lines(before.tree, after.tree, ":(glob)*") == ["o"]
    assert "-two\n" in anywhere.diff(before.tree, after.tree, 10_000)
    assert len(anywhere.diff(before.tree, after.tree, 100)) < 150
    assert anywhere.ignores("noise.log") and not anywhere.ignores("edited")


def test_snapshots_and_salvage_leave_the_users_index_alone(repo):
    write(repo, {"staged": "1", "a.txt": "edited"})
    git(repo.folder, "add", "staged")
    status = git(repo.folder, "status", "--porcelain", "--branch")
    index = (repo.folder / ".git/index").read_bytes()
    repo.salvage("t")
    assert (repo.folder / ".git/index").read_bytes() == index
    assert git(repo.folder, "status", "--porcelain", "--branch") == status


@pytest.mark.parametrize("step", [("status",), ("pack-refs", "--all"), ("checkout", "--detach")])
def test_a_snapshot_knows_the_commit_and_the_branch(repo, step):
    git(repo.folder, *step)
    snapshot = repo.snapshot()
    assert [snapshot.head, snapshot.tree] == git(repo.folder, "rev-parse", "HEAD", "HEAD^{tree}").split()
    assert snapshot.branch == (git(repo.folder, "branch", "--show-current") or None)


def test_a_linked_work_tree_is_a_repository(repo, tmp_path):
    git(repo.folder, "worktree", "add", "-b", "side", str(tmp_path / "linked"))
    snapshot = Checkout(tmp_path / "linked", tmp_path / "scratch").snapshot()
    assert snapshot == repo.snapshot().model_copy(update={"branch": "side"})


def test_a_folder_inside_another_repository_stands_alone(plain, tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / ".gitignore").write_text("*\n")
    before = plain.snapshot()
    write(plain, {"made": "", "node_modules/a/b.js": ""})
    assert changed(plain, before) == {"made": "added"}
    assert not (plain.folder / ".git").exists()


def test_files_in_a_nested_repository_count(anywhere):
    before = anywhere.snapshot()
    write(anywhere, {"crate/main.rs": "", "crate/.gitignore": "out\n", "crate/out": ""})
    git(anywhere.folder / "crate", "init", "-q")
    assert changed(anywhere, before) == {"crate/main.rs": "added", "crate/.gitignore": "added"}
    before = anywhere.snapshot()
    write(anywhere, {"crate/main.rs": "edited", "crate/lib.rs": ""})
    assert changed(anywhere, before) == {"crate/main.rs": "modified", "crate/lib.rs": "added"}


def test_a_folder_may_become_a_repository_during_a_task(plain):
    write(plain, {"old": "1", INSTRUCTIONS: "ours"})
    plain.exclude(INSTRUCTIONS)
    before = plain.snapshot()
    git(plain.folder, "init", "-q")
    write(plain, {"new": "2"})
    assert changed(plain, before) == {"new": "added"}
    assert git(plain.folder, "status", "--porcelain") == "?? new\n?? old"


def test_a_file_that_becomes_ignored_leaves_the_snapshots(anywhere):
    before = anywhere.snapshot()
    write(anywhere, {"out/binary": ""})
    anywhere.snapshot()
    write(anywhere, {"out/.gitignore": "*"})
    assert changed(anywhere, before) == {}


def test_snapshots_survive_a_conflict_a_collection_and_a_damaged_side_index(repo, tmp_path):
    git(repo.folder, "checkout", "-qb", "side")
    commit(repo, {"b.txt": "side\n"})
    git(repo.folder, "checkout", "-q", "main")
    commit(repo, {"b.txt": "main\n"})
    before = repo.snapshot()
    subprocess.run(["git", "merge", "side"], cwd=repo.folder, capture_output=True)
    assert changed(repo, before) == {"b.txt": "modified"}
    git(repo.folder, "prune", "--expire=now")
    assert changed(repo, before) == {"b.txt": "modified"}
    [index] = (tmp_path / "scratch").glob("*/index")
    index.write_text("torn")
    index.with_suffix(".lock").touch()
    assert changed(repo, before) == {"b.txt": "modified"}


def test_no_program_that_the_projects_config_names_is_run(repo, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    write(repo, {"a.txt": "first\n" + LINES})
    parked = repo.snapshot()
    commit(repo, {"a.txt": LINES + "last\n", ".gitattributes": "* filter=x diff=x merge=x\n"})
    for key in (
        "core.fsmonitor",
        "filter.x.clean",
        "filter.x.smudge",
        "diff.x.textconv",
        "diff.external",
        "merge.x.driver",
    ):
        git(repo.folder, "config", "--file", ".git/more", key, str(script))
    git(repo.folder, "config", "include.path", "more")
    for hook in ("reference-transaction", "post-index-change"):
        shutil.copy(script, repo.folder / ".git/hooks" / hook)
    write(repo, {"b.txt": "edited"})
    assert repo.salvage("t")
    assert "+edited" in repo.diff(parked.tree, repo.snapshot().tree, 10_000)
    repo.restore(parked)
    assert (repo.folder / "a.txt").read_text() == f"first\n{LINES}last\n"
    assert not (tmp_path / "ran").exists()


def test_there_is_nothing_to_salvage_in_a_pushed_or_empty_folder(anywhere):
    assert anywhere.salvage("t") is None


def test_salvaged_work_comes_back_as_the_advice_says(repo, monkeypatch):
    git(repo.folder, "checkout", "-qb", "dev/x")
    unpushed = commit(repo, {"c.txt": "c"})
    git(repo.folder, "checkout", "-q", "main")
    write(repo, {"a.txt": "edited", "new": "new"})
    before = repo.snapshot()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    advice = repo.salvage("odd name/../x.lock")
    assert repo.salvage("again") == advice
    assert len(refs(repo)) == 2
    wipe(repo)
    git(repo.folder, "branch", "-D", "dev/x")
    git(repo.folder, "reflog", "expire", "--expire=now", "--all")
    git(repo.folder, "prune", "--expire=now")
    follow(repo, advice)
    assert repo.snapshot() == before
    assert git(repo.folder, "rev-parse", "rescued/dev/x") == unpushed


def test_a_plain_folder_is_salvaged_too(plain):
    write(plain, {"work": "kept"})
    advice = plain.salvage("t")
    (plain.folder / "work").unlink()
    plain.prune(clock.now() - timedelta(days=1))
    follow(plain, advice)
    assert (plain.folder / "work").read_text() == "kept"


def test_pruning_spares_recent_refs_and_those_of_live_tasks(repo):
    write(repo, {"one": "1"})
    repo.salvage("ended")
    shared = repo.keep(repo.snapshot(), "live")
    write(repo, {"two": "2"})
    repo.salvage("ended")
    assert repo.prune(clock.now() - timedelta(days=1), []) == 0
    assert repo.prune(clock.now() + timedelta(days=1), ["live"]) == 1
    assert refs(repo) == [shared]


def test_parked_work_is_put_back_on_its_branch(repo):
    git(repo.folder, "checkout", "-qb", "dev")
    write(repo, {"a.txt": "edited", "new/file": "new"})
    (repo.folder / "b.txt").unlink()
    parked = repo.snapshot()
    wipe(repo)
    git(repo.folder, "checkout", "-q", "main")
    other = commit(repo, {"theirs": ""})
    write(repo, {"leftover": "", "kept.log": ""})
    for _ in range(2):
        repo.restore(parked)
        assert repo.snapshot() == parked
    assert git(repo.folder, "status", "--porcelain").split("\n") == ["M a.txt", " D b.txt", "?? new/"]
    assert git(repo.folder, "rev-parse", "main") == other
    assert (repo.folder / "kept.log").exists()


def test_parked_work_goes_on_top_of_a_branch_that_moved_on(repo):
    write(repo, {"a.txt": "first\n" + LINES, "same": "same", "mine": "\0"})
    (repo.folder / "b.txt").unlink()
    parked = repo.snapshot()
    wipe(repo)
    (repo.folder / "b.txt").unlink()
    tip = commit(repo, {"a.txt": LINES + "last\n", "same": "same"})
    for _ in range(2):
        repo.restore(parked)
        assert repo.snapshot().head == tip
        assert (repo.folder / "a.txt").read_text() == f"first\n{LINES}last\n"
        assert git(repo.folder, "status", "--porcelain").split("\n") == ["M a.txt", "?? mine"]


@pytest.mark.parametrize("moved_on", [False, True])
def test_commits_that_a_reset_took_away_come_back(repo, moved_on):
    mine = commit(repo, {"committed": "1"})
    write(repo, {"uncommitted": "2"})
    parked = repo.snapshot()
    wipe(repo, "origin/main")
    tip = commit(repo, {"theirs": ""}) if moved_on else mine
    repo.restore(parked)
    assert repo.snapshot().head == tip
    assert (repo.folder / "committed").exists() and (repo.folder / "uncommitted").exists()


@pytest.mark.parametrize("theirs", [{"b.txt": "theirs\n"}, {"new": "theirs\n"}, {"new/inside": ""}])
def test_a_conflict_is_refused_and_leaves_a_clean_tree(repo, theirs):
    write(repo, {"b.txt": "mine\n", "new": "mine\n"})
    parked = repo.snapshot()
    wipe(repo)
    tip = commit(repo, theirs)
    write(repo, {"leftover": ""})
    with pytest.raises(Refused, match="conflicts"):
        repo.restore(parked)
    assert (repo.snapshot().head, git(repo.folder, "status", "--porcelain")) == (tip, "")


def test_work_from_before_the_first_commit_is_put_back(unborn):
    write(unborn, {"mine": "1"})
    parked = unborn.snapshot()
    (unborn.folder / "mine").unlink()
    unborn.restore(parked)
    assert unborn.snapshot() == parked
    (unborn.folder / "mine").unlink()
    commit(unborn, {"theirs": "2"})
    unborn.restore(parked)
    assert git(unborn.folder, "status", "--porcelain") == "?? mine"


def test_a_plain_folder_gets_lost_files_back_and_keeps_other_work(plain):
    write(plain, {"lost/file": "1", "shared": "mine"})
    parked = plain.snapshot()
    shutil.rmtree(plain.folder / "lost")
    write(plain, {"shared": "theirs", "theirs": ""})
    plain.restore(parked)
    assert changed(plain, parked) == {"shared": "modified", "theirs": "added"}


def test_a_clone_takes_the_place_of_our_instructions_and_of_a_half_clone(repo, tmp_path):
    copy = Checkout(tmp_path / "copy", tmp_path / "scratch")
    write(copy, {INSTRUCTIONS: "ours", ".github/.gitignore": "*", "../.copy.cloning/.git/HEAD": "half"})
    copy.exclude(INSTRUCTIONS)
    copy.clone(str(repo.folder), Stop())
    copy.clone("no longer looked at", Stop())
    assert copy.snapshot() == repo.snapshot()
    assert (copy.folder / INSTRUCTIONS).read_text() == "ours"
    assert git(copy.folder, "status", "--porcelain") == ""
    copy.remove()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["project", "scratch"]


@pytest.mark.parametrize("url", ["missing", "--version", "ext::true", "a; true"])
def test_a_clone_that_fails_leaves_nothing(plain, tmp_path, url):
    with pytest.raises(MailcrewError, match=url):
        plain.clone(url, Stop())
    assert list(tmp_path.rglob("*")) == [plain.folder]


def test_a_clone_can_be_stopped_and_never_replaces_files(repo, tmp_path):
    copy, stop = Checkout(tmp_path / "copy", tmp_path / "scratch"), Stop()
    stop.set("shutdown")
    with pytest.raises(Stopped):
        copy.clone(str(repo.folder), stop)
    write(copy, {"notes.txt": "mine"})
    with pytest.raises(MailcrewError, match=r"holds notes\.txt"):
        copy.clone(str(repo.folder), Stop())


def test_the_layout_folds_folders_to_fit(plain):
    assert plain.layout(100) == ""
    write(plain, {"README": "", "src/main.py": "", **{f"src/deep/{number}.py": "" for number in range(30)}})
    assert len(plain.layout(10_000).split("\n")) == 32
    assert plain.layout(100) == "README\nsrc/deep/ (30 files)\nsrc/main.py"
    write(plain, {f"top{number}": "" for number in range(30)})
    assert len(plain.layout(60)) <= 60 and plain.layout(60).endswith("(62 files in all)")
