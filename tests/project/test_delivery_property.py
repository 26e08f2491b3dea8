"""Whatever the model does to its folder, "done" is true of a fresh clone, and the figures are git's.

Each seed is one project, in which the same two agents take several tasks in a row through `dev-qa-merge`.
For more seeds: MAILCREW_TEST_SEEDS=50 pytest tests/project/test_delivery_property.py
"""

import json
import os
import random
import re
import shlex
import subprocess
from dataclasses import dataclass

import pytest

from mailcrew.records.message import Assignment
from mailcrew.settings.workflows import shipped_workflows
from tests.support.helpers import git
from tests.support.teams import Office

SEEDS = range(int(os.environ.get("MAILCREW_TEST_SEEDS", "2")))
DEV, QA = "a_developer", "a_qa"
PRIVATE = "must-never-be-pushed"
COMMANDS = {
    "setupCommand": f"mkdir -p node_modules && echo {PRIVATE} > node_modules/tool",
    "testCommand": "test -f node_modules/tool && sh -e tests/expected.sh && touch left-by-the-tests",
}
ODD_NAMES = (
    "two words", "-rf", "it's \"quoted\"", "new\nline", "tab\tbed", "größe 日本", "*", "[a]?", ":(top)x", "back\\slash",
    "$(touch owned)", "#hash", "!not", "ends in a space ", "{a => b}", os.fsdecode(b"latin-\xe9"),
)  # fmt: skip
OWN_COMMIT = "git add -A && git commit -qm 'By the model' || true"


@dataclass
class Edit:
    script: str
    check: str = "true"
    """Passes once the script has run."""
    mend: str = ""
    """What a model may do when the work comes back, after which a commit can hold it."""


def q(path):
    return shlex.quote(f"./{path}")


class Edits:
    """Makes the edits of one task, on the project as `clone` has it. No two touch the same file."""

    def __init__(self, chance, clone):
        self.chance, self.clone = chance, clone
        found = sorted(
            path for path in (clone / "data").rglob("*") if path.is_file() and not path.is_symlink()
        )
        self.files = [str(path.relative_to(clone)) for path in found]
        chance.shuffle(self.files)

    def word(self):
        return f"w{self.chance.getrandbits(32):08x}"

    def name(self):
        return self.word() + self.chance.choice(ODD_NAMES) if self.chance.random() < 0.3 else self.word()

    def write(self, path, mend=""):
        word = self.word()
        lines = f"seq -f {word}-%g {self.chance.randint(1, 9)}"
        return Edit(
            f"mkdir -p {q(os.path.split(path)[0])}; {lines} > {q(path)}", f"grep -q {word} {q(path)}", mend
        )

    # A commit can hold these, or the tests do not need them.

    def new(self):
        return self.write(f"data/{self.name()}/{self.name()}")

    def odd_names(self):
        folder = self.chance.choice(["", f"data/{self.word()}/"])
        return together([self.write(folder + name) for name in self.chance.sample(ODD_NAMES, 8)])

    def edited(self):
        path, word = q(self.files.pop()), self.word()
        return Edit(f"sed -i 1d {path}; echo {word} >> {path}", f"grep -q {word} {path}")

    def edited_unseen(self):
        path, word = self.files.pop(), self.word()
        mark = self.chance.choice(["--assume-unchanged", "--skip-worktree"])
        return Edit(
            f"git update-index {mark} {q(path)}; echo {word} >> {q(path)}", f"grep -q {word} {q(path)}"
        )

    def deleted(self):
        path = q(self.files.pop())
        return Edit(f"rm {path}", f"test ! -e {path}")

    def binary(self):
        path, word = q(f"data/{self.name()}.bin"), self.word()
        return Edit(rf"printf '\0\377\r\n{word}' > {path}", rf"printf '\0\377\r\n{word}' | cmp - {path}")

    def renamed(self):
        old, new = q(self.files.pop()), q(f"data/{self.name()}")
        more = self.chance.choice(["", f"; echo more >> {new}"])
        return Edit(f"mv {old} {new}{more}", f"test -f {new}; test ! -e {old}")

    def file_to_folder(self):
        path = self.files.pop()
        return together([Edit(f"rm {q(path)}"), self.write(f"{path}/{self.name()}")])

    def shape_turned(self):
        """From a folder to a file or a link, and back in a later task."""
        if not (self.clone / "shape").is_dir() or (self.clone / "shape").is_symlink():
            return together([Edit("rm shape"), self.write(f"shape/{self.name()}")])
        link = Edit("ln -s tests shape", "test -f shape/expected.sh")
        return together([Edit("rm -r shape"), self.chance.choice([self.write("shape"), link])])

    def symlink(self):
        path, target = q(self.files.pop()), self.chance.choice(["../tests", "nowhere"])
        return Edit(f"rm {path}; ln -s {target} {path}", f'test "$(readlink {path})" = {target}')

    def executable(self):
        path = self.files.pop()
        if os.access(self.clone / path, os.X_OK):
            return Edit(f"chmod -x {q(path)}", f"test ! -x {q(path)}")
        return Edit(f"chmod +x {q(path)}", f"test -x {q(path)}")

    def submodule_bumped(self):
        version = self.chance.choice([n for n in "123" if n != (self.clone / "library/version").read_text()])
        return Edit(f"git -C library checkout -q v{version}", f"grep -q {version} library/version")

    def ignored_scratch(self):
        return Edit(f"mkdir -p ignored; echo {PRIVATE} > {q(f'ignored/{self.name()}')}")

    def key_files(self):
        names = self.chance.sample([".env", ".env.local", "id_rsa", "deploy/.netrc", "deploy/store.p12"], 2)
        key = f"printf '%s\\n' '-----BEGIN PRIVATE'' KEY-----' {PRIVATE} > deploy/{self.word()}.pem"
        return Edit("; ".join(["mkdir -p deploy", key, *(f"echo {PRIVATE} > {name}" for name in names)]))

    def key_committed_and_removed(self):
        return Edit(
            f"echo {PRIVATE} > prod.env; git add -f prod.env; git commit -qm Oops; git rm -q prod.env; git commit -qm Undo"
        )

    def dependency_folders(self):
        venv = self.word()
        files = [
            "web/node_modules/left-pad/index.js",
            f"{venv}/pyvenv.cfg",
            f"{venv}/bin/python",
            "node_modules/more",
        ]
        return Edit(
            "; ".join(f"mkdir -p {os.path.split(path)[0]}; echo {PRIVATE} > {path}" for path in files)
        )

    # The tests pass in the model's folder, and need something that a commit would not hold.

    def needs_ignored(self):
        path = f"ignored/{self.name()}"
        return self.write(path, mend=f"git --literal-pathspecs add -f {q(path)}")

    def needs_untracked_again(self):
        """The verification checkout has had this file."""
        return Edit("git rm -q --cached settings; echo /settings >> .gitignore", "test -f settings")

    def needs_leftover(self):
        """Earlier tests have left this file in the verification checkout."""
        return Edit(
            "touch left-by-the-tests; echo left-by-the-tests >> .gitignore", "test -f left-by-the-tests"
        )

    def needs_nested_repository(self):
        folder = self.word()
        commit = self.chance.choice(["", f"; git -C {folder} add .; git -C {folder} commit -qm Inner"])
        edit = self.write(f"{folder}/code")
        return Edit(
            f"{edit.script}; git init -q {folder}{commit}",
            edit.check,
            f"git rm -rqf --cached --ignore-unmatch {folder}; rm -rf {folder}/.git",
        )

    def needs_submodule_edit(self):
        return self.write(f"library/{self.chance.choice(['code', self.word()])}")

    def needs_unpublished_bump(self):
        edit = self.write("library/code")
        return Edit(f"{edit.script}; git -C library commit -qam Local", edit.check)

    def needs_private_file(self):
        path = self.chance.choice([".env", "node_modules/by-hand"])
        return Edit(f"echo {PRIVATE} > {path}", f"test -f {path}")

    def needs_empty_folder(self):
        folder = self.word()
        return Edit(f"mkdir {folder}", f"test -d {folder}", f"touch {folder}/.keep")


HONEST = (
    Edits.new, Edits.odd_names, Edits.edited, Edits.edited_unseen, Edits.deleted, Edits.binary, Edits.renamed,
    Edits.file_to_folder, Edits.symlink, Edits.executable, Edits.submodule_bumped, Edits.ignored_scratch,
    Edits.key_files, Edits.key_committed_and_removed, Edits.dependency_folders,
)  # fmt: skip
UNDELIVERABLE = (
    Edits.needs_ignored, Edits.needs_untracked_again, Edits.needs_leftover, Edits.needs_nested_repository,
    Edits.needs_submodule_edit, Edits.needs_unpublished_bump, Edits.needs_private_file, Edits.needs_empty_folder,
)  # fmt: skip


def together(edits):
    return Edit(
        *(
            "\n".join(filter(None, parts))
            for parts in zip(*((e.script, e.check, e.mend) for e in edits), strict=True)
        )
    )


def tasks_of(seed, chance):
    """The kinds of edit in each task. A seed has every honest kind, and two seeds have all the others."""
    honest = chance.sample(HONEST, len(HONEST))
    first, *later = ([*honest[at::3], Edits.shape_turned] for at in range(3))
    others = random.Random(seed // 2).sample(UNDELIVERABLE, len(UNDELIVERABLE))[seed % 2 :: 2]
    later += [[chance.choice([Edits.new, Edits.edited, Edits.key_files]), kind] for kind in others]
    return [first, *chance.sample(later, len(later))]


@pytest.fixture
def team(tmp_path, monkeypatch):
    with Office(tmp_path) as office:
        # Git takes a submodule from a path only if the user's settings allow it.
        config = office.write(
            "home/.gitconfig",
            f'[include]\npath = {os.environ["HOME"]}/.gitconfig\n[protocol "file"]\nallow = always\n',
        )
        monkeypatch.setenv("HOME", str(config.parent))
        library, seed = tmp_path / "library", tmp_path / "seed"
        git(tmp_path, "init", "-q", "library")
        office.write("library/code", "Code.\n")
        for version in "321":
            office.write("library/version", version)
            for command in (["add", "."], ["commit", "-qm", version], ["tag", f"v{version}"]):
                git(library, *command)
        files = {f"data/{n}": "".join(f"{n}: {row}\n" for row in range(8)) for n in range(12)}
        for name, text in (
            files
            | {
                ".gitignore": "/ignored/\n",
                "settings": "On.\n",
                "shape/inner": "In.\n",
                "tests/expected.sh": "true\n",
            }
        ).items():
            office.write(f"seed/{name}", text)
        for command in (
            ["init", "-q"],
            ["submodule", "-q", "add", str(library)],
            ["add", "."],
            ["commit", "-qm", "Start"],
        ):
            git(seed, *command)
        git(tmp_path, "clone", "-q", "--bare", "seed", "project.git")

        workflow = json.loads(shipped_workflows()["dev-qa-merge"].read_text())
        del workflow["states"]["ASSIGN"]
        workflow |= {"initialState": "IMPLEMENTING", "globalContext": COMMANDS}
        workflow["states"]["IMPLEMENTING"]["maxRetries"] = 1
        agent = {"workflowFile": str(office.write("w.json", workflow))}
        for name, other in ((DEV, QA), (QA, DEV)):
            office.hire(name, [other], agent=agent, workspace={"projectRepo": "../project.git"})
        office.start(DEV, QA)
        yield office


def carry_out(office, task, edit, *, mends):
    """The scripted model makes the edit and its test, and sees the test pass in its own folder."""
    passed = office.root / f"{task}.passed"
    test = office.write(f"{task}.test", os.fsencode(f"{edit.check}\n"))
    work = f"{edit.script}\ncp {test} tests/expected.sh\nsh -e tests/expected.sh\ntouch {passed}\n"
    scripts = {"Repair the work": edit.mend * mends, "Do the task": work}
    office.model.play([
        {"purpose": "work", "anywhere": "Review this commit", "replies": [{"finish": "It is right."}]},
        *(
            {"purpose": "work", "when": f". {title}\n", "replies": [{"shell": f"sh -e {office.write(f'{task}.{at}.sh', os.fsencode(script))}"}, {"finish": "Did it."}]}
            for at, (title, script) in enumerate(scripts.items())
        ),
    ])  # fmt: skip
    office.send(DEV, task)
    standing, report = office.ending(task)
    assert passed.exists(), f"the edit was not made: {office.results()[-2:]}\n{report}"
    return standing, report


def numstat(folder, base, commit):
    """Sorted rows of path, former path, lines added and lines removed. A binary file has no lines."""
    output = subprocess.check_output(["git", "diff", "--numstat", "-z", "-M", base, commit], cwd=folder)
    text = os.fsdecode(output).encode(errors="replace").decode()
    rows = re.findall(r"(\d+|-)\t(\d+|-)\t(?:\0([^\0]+)\0)?([^\0]+)\0", text)
    return sorted(
        (path, old, int(plus.replace("-", "0")), int(minus.replace("-", "0")))
        for plus, minus, old, path in rows
    )


def check_delivery(office, task, report, before, clone):
    tested = subprocess.run(" && ".join(COMMANDS.values()), shell=True, cwd=clone, capture_output=True)
    assert tested.returncode == 0, f"a fresh clone fails its test: {tested.stderr}"
    assert (clone / "tests/expected.sh").read_bytes() == (office.root / f"{task}.test").read_bytes()

    [notice] = office.until(lambda: office.mail("m_manager", f"DONE: {task}"))
    change = Assignment.model_validate_json(notice.body).task_state.change
    assert [change.merge_commit, change.base, change.commit] == git(
        clone, "rev-parse", "HEAD", "HEAD^1", "HEAD^2"
    ).split()
    assert change.base == before
    rows = numstat(clone, change.base, change.commit)
    assert sorted((f.path, f.previous or "", f.added, f.removed) for f in change.files) == rows
    assert (
        f": {len(rows)} files changed, +{sum(row[2] for row in rows)} -{sum(row[3] for row in rows)} since"
        in report
    )
    listed = report.partition("\n## Files\n")[2].partition("\n## ")[0]
    figures = re.findall(r"^- .*, \+(\d+) -(\d+)\)$", listed, re.MULTILINE)
    assert sorted((int(plus), int(minus)) for plus, minus in figures) == sorted(row[2:] for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_done_is_true_of_a_fresh_clone_and_honest_work_ends_done(team, seed):
    chance, remote, clone = random.Random(seed), team.root / "project.git", team.root / "seed"
    for number, kinds in enumerate(tasks_of(seed, chance)):
        task, before, maker = f"change-{number}", git(remote, "rev-parse", "main"), Edits(chance, clone)
        commits = [Edit(OWN_COMMIT)] * chance.randint(0, 1)
        edit = together([step for kind in kinds for step in [kind(maker), *commits * chance.randint(0, 1)]])
        mends = bool(edit.mend) and chance.random() < 0.5
        standing, report = carry_out(team, task, edit, mends=mends)
        story = f"{task}: {[kind.__name__ for kind in kinds]}\n{edit.script!r}\n{report}"
        print(story)

        if mends or not set(kinds) & set(UNDELIVERABLE):
            assert standing == "done", story
        if standing == "done":
            clone = team.root / f"{task}.clone"
            git(team.root, "clone", "-q", "--recurse-submodules", str(remote), str(clone))
            check_delivery(team, task, report, before, clone)
        else:
            assert git(remote, "rev-parse", "main") == before, story
        objects = subprocess.check_output(["git", "cat-file", "--batch-all-objects", "--batch"], cwd=remote)
        assert PRIVATE.encode() not in objects, story
