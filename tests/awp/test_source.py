import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.awp import bounded_yaml
from mailcrew.awp.importer import import_package
from mailcrew.awp.rules import check_package
from tests.support.awp import MANIFEST, PROGRAM, SCHEMA, SETTINGS, write_package

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(120))
FILES = {
    "big": (MANIFEST, "#" * (5 * 1024 * 1024 + 1), "F02"),
    "deep": (MANIFEST, "[" * 100_000, "F02"),
    "deep by alias": (SETTINGS, TOWER, "F02"),
    "alias bomb": (MANIFEST, BOMB, "F02"),
    "merge bomb": (MANIFEST, MERGES, "F02"),
    "long alias": (MANIFEST, f"a: &a {'x' * 100_000}\nb: [{'*a,' * 100}]", "F02"),
    "deep schema": (SCHEMA, "[" * 101 + "]" * 101, "F02"),
    "circle": (MANIFEST, "a: &a [*a]", "F03"),
    "tag": (MANIFEST, "a: !!python/name:os.getcwd", "F03"),
    "tab": (MANIFEST, "a:\n\tb: 1", "F03"),
    "control": (MANIFEST, "a: \x01", "F03"),
    "binary": (MANIFEST, b"PK\x03\x04\0\0\xff", "F01"),
    "absent": (MANIFEST, None, "F01"),
    "empty": (MANIFEST, "", "F08"),
    "deep Python": (PROGRAM, "x = " + "-" * 100_000 + "1", "R3"),
}


@pytest.mark.parametrize("case", FILES)
def test_an_unusable_file_is_refused_by_name(tmp_path, case):
    name, content, code = FILES[case]
    (finding,) = check_package(root := write_package(tmp_path, (name, content)))
    assert (finding.code, finding.file) == (code, str(root / name))


def test_nesting_of_a_hundred_and_ordinary_aliases_are_read():
    assert bounded_yaml.parse("[" * 100 + "]" * 100)[0]
    data, lines = bounded_yaml.parse("base: &b {n: 1, day: 2026-01-31}\nmine:\n  <<: *b\n  n: 2\n  none:\n")
    assert (data["mine"], lines["mine", "n"]) == ({"n": 2, "day": "2026-01-31"}, 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_package_saved_on_windows_is_the_same_package(tmp_path, encoding):
    root = write_package(tmp_path)
    clean = import_package(root, "qa").workflow
    for file in filter(os.path.isfile, root.rglob("*")):
        file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert import_package(root, "qa").workflow == clean


def test_nothing_outside_the_package_is_read(tmp_path):
    root = write_package(tmp_path, (MANIFEST, "orchestration.graph.0.agent", "../writer"))
    shutil.move(root / "agents/writer", tmp_path)
    shutil.move(root / PROGRAM, tmp_path)
    (root / PROGRAM).symlink_to(tmp_path / "agent.py")
    (root / "tools").mkdir()
    (root / "tools/linked.py").symlink_to(tmp_path / "agent.py")
    findings = check_package(root)
    assert [finding.code for finding in findings] == ["F01", "R5", "R6"]
    assert all("outside the package" in finding.problem for finding in findings)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / MANIFEST)
    assert "not a file" in check_package(tmp_path)[0].problem


PIECES = [
    *"[]{}:,-?&*!|>'\"#%=\n \t",
    "a",
    "<<",
    "&a ",
    "*a",
    ": ",
    "- ",
    "0x_",
    "1:2",
    ".nan",
    "!!map ",
    "---\n",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_yaml_or_has_a_line_to_blame(text):
    try:
        lines = list(bounded_yaml.parse(text)[1].values())
    except bounded_yaml.BadYaml as error:
        lines = [error.line]
    assert all(1 <= line <= text.count("\n") + 2 for line in lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a:\n\tb: 1", "tabs"), ("a:\xa01\nb: 2", "no-break space"), ("```yaml\na: 1", "fence")],
)
def test_an_invisible_cause_is_named(text, cause):
    with pytest.raises(bounded_yaml.BadYaml, match=cause):
        bounded_yaml.parse(text)
