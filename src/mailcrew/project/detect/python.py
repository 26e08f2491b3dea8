"""Proposes the commands of a Python project. Each set-up installs into the checkout's own `.venv`."""

import ast
import configparser
import re
import shlex
import tomllib
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from mailcrew.project.detect.proposal import ProjectFiles, Proposal, is_installed

_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
_REQUIREMENTS = re.compile(r"([\w.-]*requirements[\w.-]*|requirements/[\w.-]+|tests?/requirements)\.txt")
_BASE_REQUIREMENTS = ("requirements.txt", "requirements/base.txt")
_FOR_TESTS, _FOR_DEVELOPERS = {"test", "tests", "testing"}, {"dev", "develop", "development"}
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test|tests?)\.py")
_SAMPLED_TESTS = 20
_COMPILED = (".c", ".cc", ".cpp", ".pyx", ".rs", ".f90")
_GENERATES_FILES = re.compile(r"write_to|version[_-]file|build\.hooks")
_PYTEST = "python3 -m pytest -q"


def python_package(files: ProjectFiles, test: str | None) -> Proposal | None:
    """For a project that declares its dependencies."""
    project = _toml(files.text("pyproject.toml"))
    built = "build-system" in project or "setup.py" in files.paths
    installable = built or "project" in project
    poetry = "poetry.lock" in files.paths or bool(_table(project, "tool", "poetry"))
    requirements = sorted(filter(_REQUIREMENTS.fullmatch, files.paths))
    groups = _for_tests(_table(project, "dependency-groups"))
    if not (installable or poetry or requirements or groups):
        return None
    proposed, pytest = _test_command(files, test, requirements)
    extras = _for_tests(_extras(files, project))
    if "uv.lock" in files.paths and (is_installed("uv") or not built):
        chosen = [*_each("--extra", extras), *_each("--group", groups)]
        setup = shlex.join(["uv", "sync", "-q", "--frozen", *chosen])
        if pytest and 'name = "pytest"' not in files.text("uv.lock"):
            setup += " --inexact && uv pip install -q --python .venv pytest"
        return Proposal("Python with uv", setup, proposed, ("uv",))
    if poetry and "uv.lock" not in files.paths:
        groups = _for_tests([*groups, *_table(project, "tool", "poetry", "group")])
        chosen = [*_each("--extras", extras), *_each("--with", groups)]
        install = shlex.join(["poetry", "install", "-n", *chosen])
        setup = f'(test -x .venv/bin/pip || python3 -m venv .venv) && VIRTUAL_ENV="$PWD/.venv" {install}'
        if pytest and "pytest" not in files.text("pyproject.toml") + files.text("poetry.lock"):
            setup += " && .venv/bin/pip install -q pytest"
        return Proposal("Python with Poetry", setup, proposed, ("python3", "poetry"))
    wanted = ["-e", f".[{','.join(extras)}]" if extras else "."] if installable else []
    wanted += _each("-r", [*files.present(*_BASE_REQUIREMENTS), *_for_tests(requirements)])
    wanted += [*_each("--group", groups), *["pytest"] * pytest]
    setup = _pip(wanted, [*files.present(*_PACKAGING), *requirements], installable and _builds_files(files))
    return Proposal("Python with pip", setup, proposed, ("python3",))


def python_scripts(files: ProjectFiles, test: str | None) -> Proposal | None:
    """For Python tests in a project that declares no dependencies."""
    proposed, pytest = _test_command(files, test, [])
    if not (proposed or pytest):
        return None
    return Proposal("Python", _pip(["pytest"] * pytest, [], rebuild=False), proposed, ("python3",))


def _pip(wanted: list[str], sources: list[str], rebuild: bool) -> str:
    """pip is slow even when it has nothing to do, so it runs only when its arguments or `sources` change.

    The environment is then made afresh, so that a dependency that was dropped is gone.
    """
    if not wanted:
        return ""
    venv = "python3 -m venv --upgrade-deps .venv" if "--group" in wanted else "python3 -m venv .venv"
    key = f'echo "$@" | {shlex.join(["cat", "-", *sources])} | cksum' if sources else 'echo "$@" | cksum'
    warm = 'grep -qsx "$key" .venv/key' + (" && .venv/bin/pip install -q --no-deps -e ." if rebuild else "")
    cold = f'rm -rf .venv && {venv} && .venv/bin/pip install -q "$@" && echo "$key" >.venv/key'
    return f"set -- {shlex.join(wanted)}; key=$({key}); {warm} || {{ {cold}; }}"


def _builds_files(files: ProjectFiles) -> bool:
    """Whether installing compiles or generates files, which must then be made again for each commit."""
    settings = "".join(map(files.text, _PACKAGING))
    return bool(_GENERATES_FILES.search(settings)) or any(path.endswith(_COMPILED) for path in files.paths)


def _test_command(files: ProjectFiles, given: str | None, requirements: list[str]) -> tuple[str, bool]:
    """The command, and whether pytest has to be installed."""
    tests = sorted(filter(_TEST_FILE.fullmatch, files.paths))
    configured = files.present("pytest.ini", "conftest.py", "tests/conftest.py", "test/conftest.py") or any(
        "pytest" in files.text(path) for path in (*_PACKAGING, "tox.ini", "Makefile", *requirements)
    )
    command = "" if not tests else _PYTEST if configured else _unittest(files, tests) or _PYTEST
    return command, bool(tests and configured) or "pytest" in (given or command)


def _unittest(files: ProjectFiles, tests: list[str]) -> str | None:
    """Only where unittest finds every test: it succeeds when it finds none, and pytest runs them too."""
    paths = [PurePosixPath(path) for path in tests]
    sources = [files.text(path) for path in tests[:_SAMPLED_TESTS]]
    if not all(path.name.startswith("test") for path in paths) or not all(
        "unittest" in text and not re.search(r"pytest|^def test", text, re.M) for text in sources
    ):
        return None
    if all(f"{folder}/__init__.py" in files.paths for path in paths for folder in path.parents[:-1]):
        return "python3 -m unittest"
    folders = {str(path.parent) for path in paths}
    command = shlex.join(["python3", "-m", "unittest", "discover", "-s", *folders])
    return command if len(folders) == 1 else None


def _extras(files: ProjectFiles, project: dict[str, Any]) -> list[str]:
    names = [
        *_table(project, "project", "optional-dependencies"),
        *_table(project, "tool", "poetry", "extras"),
        *_table(project, "tool", "setuptools", "dynamic", "optional-dependencies"),
    ]
    with suppress(configparser.Error):
        settings = configparser.RawConfigParser()
        settings.read_string(files.text("setup.cfg"))
        names += settings.options("options.extras_require")
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(files.text("setup.py"))):
            match node:
                case (
                    ast.keyword(arg=str(name), value=ast.Dict(keys))
                    | ast.Assign(targets=[ast.Name(name)], value=ast.Dict(keys))
                ) if "extra" in name.lower():
                    names += [str(key.value) for key in keys if isinstance(key, ast.Constant)]
    return names


def _for_tests(names: Iterable[str]) -> list[str]:
    """The extras, groups or requirements files that are named for tests, or else those for developers."""
    words = {name: set(re.split(r"[\W_]+", name.lower())) - {"requirements", "txt"} for name in names}
    testing, developing = (
        [name for name in words if words[name] and words[name] <= kind]
        for kind in (_FOR_TESTS, _FOR_DEVELOPERS)
    )
    return testing or developing


def _each(flag: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def _table(table: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}
