"""Commands proposed from a project's files."""

import json
import os
import subprocess
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.project.detect.commands import propose
from mailcrew.project.detect.proposal import ProjectFiles

BUILT = '[build-system]\nrequires = ["flit_core"]\n[project]\nname = "tides"\n'
PLAIN_TEST = {"tests/test_a.py": "def test_a():\n    assert True\n"}
UNIT = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
NODE = {"package.json": json.dumps({"scripts": {"test": "jest"}, "devDependencies": {"jest": "1"}})}
PYTEST = "python3 -m pytest -q"


def proposal(files, test=None):
    return propose(ProjectFiles(frozenset(files), files.__getitem__), test)


@pytest.mark.parametrize(
    ("files", "setup", "test"),
    [
        (
            PLAIN_TEST | {"pyproject.toml": BUILT + "[project.optional-dependencies]\ndev=[]\ntests=[]\ndocs=[]"},
            "-- -e '.[tests]' pytest;",
            PYTEST,
        ),
        (PLAIN_TEST | {"pyproject.toml": BUILT + "[dependency-groups]\ndev=[]"}, "-e . --group dev", PYTEST),
        ({"setup.py": "setup(extras_require={'testing': []})", "test_a.py": UNIT}, "-e '.[testing]';", "python3 -m unittest"),
        ({"setup.py": "print 1", "setup.cfg": "[options.extras_require]\ntest = a"}, "-e '.[test]';", ""),
        (PLAIN_TEST | {"setup.py": "", "fast.c": ""}, "--no-deps -e .", PYTEST),
        (
            {"requirements.txt": "", "requirements/test.txt": "", "requirements-docs.txt": "", "t/test_a.py": UNIT},
            "-- -r requirements.txt -r requirements/test.txt;",
            "python3 -m unittest discover -s t",
        ),
        ({"a/test_a.py": UNIT, "b/test_b.py": UNIT}, "-- pytest;", PYTEST),
        ({"a_test.py": UNIT}, "-- pytest;", PYTEST),
        ({"tests/__init__.py": "", "tests/test_a.py": UNIT}, None, "python3 -m unittest"),
        (
            PLAIN_TEST | {"pyproject.toml": "[project]\n[dependency-groups]\ntest=[]", "uv.lock": 'name = "pytest"'},
            "uv sync -q --frozen --group test",
            PYTEST,
        ),
        (PLAIN_TEST | {"pyproject.toml": "[tool.poetry.group.test]"}, '.venv" poetry install -n --with test', PYTEST),
        (NODE, "npm install --no-save", "npm test"),
        (NODE | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test"),
        (NODE | {"yarn.lock": ""}, "yarn install --frozen-lockfile", "yarn test"),
        (NODE | {"yarn.lock": "__metadata:\n"}, "yarn install --immutable", "yarn test"),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'}, None, ""),
        (NODE | {"go.mod": ""}, "--no-fund && go mod download", "npm test && go test ./..."),
        ({"Cargo.toml": "", "requirements.txt": "mkdocs"}, "cargo fetch", "cargo test --workspace"),
        ({"Makefile": "test := no\ninstall:\nall check: a\n"}, None, "make check"),
        ({"README.md": ""}, None, ""),
    ],
)  # fmt: skip
def test_what_is_proposed(files, setup, test):
    found = proposal(files)
    assert found.test == test
    assert setup in found.setup if setup else not found.setup


def test_the_set_up_installs_what_a_given_test_command_needs():
    files = {"test_a.py": UNIT}
    assert "-- pytest;" in proposal(files, "pytest -x").setup and not proposal(files, "make test").setup


def test_pip_installs_into_the_checkout_and_runs_again_only_when_the_dependencies_change(tmp_path):
    for name in ("ebb", "flood"):
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(
                f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
            )
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    setup = proposal({"requirements.txt": ""}).setup
    offline = os.environ | {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

    def installed(requirement):
        (tmp_path / "requirements.txt").write_text(f"./{requirement}-1-py3-none-any.whl\n")
        subprocess.run(setup, shell=True, cwd=tmp_path, env=offline, check=True)
        return [path.stem for path in tmp_path.glob(".venv/lib/*/site-packages/[ef]*.py")]

    assert installed("ebb") == ["ebb"]
    (tmp_path / "ebb-1-py3-none-any.whl").unlink()
    assert installed("ebb") == ["ebb"]
    assert installed("flood") == ["flood"]


NAMES = ["pyproject.toml", "setup.py", "setup.cfg", "package.json", "Makefile", "uv.lock", "a b;'/test_a.py"]
TEXTS = [UNIT, BUILT, "[]", '{"scripts": 1}', "project = 1", '[dependency-groups]\n"dev\'$(" = []', "\0"]


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(TEXTS) | st.text(max_size=20)))
def test_any_files_give_commands_that_the_shell_can_read(files):
    found = proposal(files)
    assert subprocess.run(["/bin/sh", "-n"], input=f"{found.setup}\n{found.test}".encode()).returncode == 0
