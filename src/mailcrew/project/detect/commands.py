"""Proposes a project's set-up and test commands from its files. Nothing of the project is run."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from mailcrew.project.detect.proposal import ProjectFiles, Proposal
from mailcrew.project.detect.python import python_package, python_scripts
from mailcrew.records.errors import Refused
from mailcrew.system.git import git

_CLONE_MS = 60_000
_NODE_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")


def propose_for(repository: str, branch: str = "", test: str | None = None) -> Proposal:
    """From a branch of a repository; blank is its default branch. Raises `MailcrewError`."""
    with TemporaryDirectory(prefix="mailcrew-") as scratch:
        clone = Path(scratch, "clone.git")
        small = ("--bare", "--depth=1", "--filter=blob:limit=1m", *([f"--branch={branch}"] if branch else []))
        git(Path.cwd(), "clone", "-q", *small, "--", repository, str(clone), timeout_ms=_CLONE_MS)

        def read(*arguments: str) -> str:
            return git(clone, "--git-dir=.", *arguments, check=False)

        paths = frozenset(read("ls-tree", "-rz", "--name-only", "HEAD").split("\0")[:-1])
        if not paths:
            raise Refused("It is empty, or its default branch does not exist.")
        return propose(ProjectFiles(paths, lambda path: read("cat-file", "blob", f"HEAD:{path}")), test)


def propose(files: ProjectFiles, test: str | None = None) -> Proposal:
    """`test` is the test command, if it is known: the set-up then installs what that needs."""
    languages = list(filter(None, (python_package(files, test), _node(files), _go(files), _rust(files))))
    # A language with no tests, beside one that has some, is only there for the project's tools.
    parts = [each for each in languages if each.test]
    if not parts:
        scripts = None if languages else python_scripts(files, test)
        parts = [each for each in (*languages, scripts) if each]
        if make := _make(files):
            parts = [*(Proposal(each.kind, each.setup, "", each.programs) for each in parts), make]
    return Proposal(
        kind=" and ".join(each.kind for each in parts),
        setup=_in_turn([each.setup for each in parts if each.setup]),
        test=_in_turn([each.test for each in parts if each.test]),
        programs=tuple(program for each in parts for program in each.programs),
    )


def _in_turn(commands: list[str]) -> str:
    return " && ".join(f"({each})" if ";" in each and len(commands) > 1 else each for each in commands)


def _node(files: ProjectFiles) -> Proposal | None:
    try:
        package = json.loads(files.text("package.json"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(package, dict):
        return None
    if "pnpm-lock.yaml" in files.paths:
        tool, setup = "pnpm", "pnpm install --frozen-lockfile"
    elif "yarn.lock" in files.paths:
        modern = "__metadata:" in files.text("yarn.lock")
        tool, setup = "yarn", f"yarn install {'--immutable' if modern else '--frozen-lockfile'}"
    else:
        # Like `npm ci`, it follows the lock file and writes none, but it keeps what is installed.
        tool, setup = "npm", "npm install --no-save --no-audit --no-fund"
    scripts = package.get("scripts")
    script = str(scripts.get("test") or "") if isinstance(scripts, dict) else ""
    return Proposal(
        kind=f"Node with {tool}",
        setup=setup if any(package.get(key) for key in _NODE_DEPENDENCIES) or tool != "npm" else "",
        test=f"{tool} test" if script and "no test specified" not in script else "",
        programs=(tool,),
    )


def _go(files: ProjectFiles) -> Proposal | None:
    return Proposal("Go", "go mod download", "go test ./...", ("go",)) if "go.mod" in files.paths else None


def _rust(files: ProjectFiles) -> Proposal | None:
    if "Cargo.toml" not in files.paths:
        return None
    return Proposal("Rust", "cargo fetch", "cargo test --workspace", ("cargo",))


def _make(files: ProjectFiles) -> Proposal | None:
    """No target is taken for set-up: `make install` and the like write outside the checkout."""
    text = next(filter(None, map(files.text, ("GNUmakefile", "makefile", "Makefile"))), "")
    targets = {name for rule in re.findall(r"^(\w[\w .-]*):(?!:?=)", text, re.M) for name in rule.split()}
    target = next((name for name in ("test", "tests", "check") if name in targets), None)
    return Proposal("Make", "", f"make {target}", ("make",)) if target else None
