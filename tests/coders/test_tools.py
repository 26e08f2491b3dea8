import os
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.coders.permissions.policy import ToolPolicy
from mailcrew.coders.tools import text_files
from mailcrew.coders.tools.catalog import MAX_COMMAND_BYTES, OUTPUT_LIMIT, finish_tool, work_tools
from mailcrew.coders.tools.search import MAX_LINES, search
from mailcrew.records.errors import Refused
from tests.support.coding import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def use(desk):
    def use(name, permissions=None, **arguments):
        tools = work_tools(desk.brief(permissions), desk.project, desk.stop)
        return next(tool for tool in tools if tool.spec.name == name).call(arguments)

    return use


def put(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_command_gives_its_exit_code_and_output_and_is_reported(use, desk):
    assert use("shell", command="echo out; echo err >&2; exit 3") == "exit 3\nout\nerr"
    assert desk.commands == [("echo out; echo err >&2; exit 3", 3)]


def test_commands_run_in_bash(use):
    assert use("shell", command='[[ a == a ]] && echo x{1,2} "it\'s"') == "exit 0\nx1 x2 it's"


def test_the_longest_command_runs_and_a_longer_one_is_refused(use):
    longest = ": " + "a" * (MAX_COMMAND_BYTES - 2)
    assert use("shell", {"shell": "allow"}, command=longest) == "exit 0"
    with pytest.raises(Refused, match="Put long text in a file"):
        use("shell", command=longest + "a")


def test_long_output_keeps_its_head_and_tail(use):
    text = use("shell", command="echo first; yes | head -c 500000; echo last")
    assert text.startswith("exit 0\nfirst") and text.endswith("last")
    assert len(text) < OUTPUT_LIMIT + 100


def test_a_timeout_is_told_to_the_model(use, desk):
    with pytest.raises(Refused, match=r"timed out after 0\.1 s"):
        use("shell", command="sleep 600", timeout=0.1)
    assert len(desk.commands) == 1


def test_a_refused_command_runs_in_no_part(use, desk):
    with pytest.raises(Refused, match="unlisted"):
        use("shell", command="touch made; unlisted")
    assert not (desk.project / "made").exists()
    assert desk.commands == []


def test_wrong_arguments_are_named(use):
    with pytest.raises(Refused, match=r"write_file\(path, content\).*content: Field required"):
        use("write_file", path="a", text="b")


def test_a_long_file_is_read_in_pages_that_join_up(use, desk):
    lines = [f"line {number} " + "x" * 50 for number in range(1, 1001)]
    put(desk.project, {"a.txt": "\n".join(lines) + "\n"})
    seen = []
    while len(seen) < len(lines):
        head, *page = use("read_file", path="a.txt", offset=len(seen) + 1, limit=None).split("\n")
        seen += page
        assert (f"offset {len(seen) + 1}" in head) == (len(seen) < len(lines))
    assert seen == lines
    assert use("read_file", path="a.txt", offset="3", limit=1).split("\n")[1:] == [lines[2]]


def test_odd_files_neither_hang_nor_flood(use, desk):
    os.mkfifo(desk.project / "pipe")
    (desk.project / "binary").write_bytes(b"\x89PNG\0\0x")
    with (desk.project / "huge").open("wb") as file:
        file.truncate(text_files.MAX_BYTES + 1)
    put(desk.project, {"wide": "x" * 1_000_000, "empty": ""})
    problems = {"pipe": "pipe", "binary": "binary", "huge": "more than", "gone": "No such", "a\0": "NUL"}
    for path, problem in problems.items():
        with pytest.raises(Refused, match=problem):
            use("read_file", path=path)
        with pytest.raises(Refused, match=problem):
            use("edit_file", path=path, old="a", new="b")
    for path in ("pipe", "."):
        with pytest.raises(Refused, match="not a file"):
            use("write_file", path=path, content="a")
    assert len(use("read_file", path="wide")) < OUTPUT_LIMIT + 100
    assert use("read_file", path="empty") == "The file is empty."
    assert "wide" in use("read_file", path=".")
    assert len(use("search", pattern="x")) < 400


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_edits_and_writes_keep_encoding_line_ends_and_mode(use, desk, encoding, newline):
    path = desk.project / "a.sh"
    path.write_text("café €\none\ntwo\nend", encoding=encoding, newline=newline)
    path.chmod(0o750)
    assert use("read_file", path="a.sh") == "Lines 1-4 of 4:\ncafé €\none\ntwo\nend"
    assert use("search", pattern="^one$").endswith("a.sh:2:one")
    use("edit_file", path="a.sh", old="\none\ntwo", new="\n\\1\nthe café is open\n2")
    assert path.read_bytes() == "café €\n\\1\nthe café is open\n2\nend".replace("\n", newline).encode(
        encoding
    )
    use("write_file", path="a.sh", content="é\n")
    assert path.read_bytes() == f"é{newline}".encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o750


@settings(max_examples=60)
@given(*[st.binary(max_size=12).filter(lambda data: not set(data) & set(b"\0#\xfe\xff"))] * 2)
def test_an_edit_changes_no_other_byte(tmp_path_factory, before, after):
    path = tmp_path_factory.mktemp("edit") / "a"
    path.write_bytes(before + b"#old#" + after)
    text_files.edit(path, "#old#", "new", everywhere=False)
    assert path.read_bytes() == before + b"new" + after


@pytest.mark.parametrize(
    ("encoding", "text", "old", "new"),
    [
        ("cp1251", "Добавьте таблицу приливов.\r\n", "таблицу", "график"),
        ("cp932", "潮見表をトップページに追加してください。\r\n", "追加", "表示"),
        ("utf-16-be", "\ufeffAdd the tide table.\r\n", "tide", "marée"),
    ],
)
def test_an_edit_is_written_in_the_files_own_encoding(use, desk, encoding, text, old, new):
    (desk.project / "a").write_bytes(text.encode(encoding))
    use("edit_file", path="a", old=old, new=new)
    assert (desk.project / "a").read_bytes() == text.replace(old, new).encode(encoding)


def test_a_letter_that_the_encoding_lacks_loses_nothing(use, desk):
    (desk.project / "a").write_bytes(b"caf\xe9")
    with pytest.raises(Refused, match="cp1252"):
        use("edit_file", path="a", old="caf", new="日本")
    assert (desk.project / "a").read_bytes() == b"caf\xe9"


def test_writing_makes_folders_and_keeps_links(use, desk):
    use("write_file", path="a/b/c.txt", content="one")
    (desk.project / "link").symlink_to("a/b/c.txt")
    use("edit_file", path="link", old="one", new="two")
    assert (desk.project / "link").is_symlink()
    assert (desk.project / "a/b/c.txt").read_text() == "two"


@pytest.mark.parametrize(
    ("old", "advice"),
    [
        ("def total(items):\n  return sum(items)", "at line 3:\ndef total(items):\n\treturn sum(items)"),
        ("def totals(item):", "at line 3:\ndef total(items):"),
        ("x = 1", "several places (at line 1, 5)"),
        ("unrelated words", "read the file again"),
        ("", "empty"),
    ],
)
def test_a_failed_edit_says_what_to_do(use, desk, old, advice):
    text = "x = 1\n\ndef total(items):\n\treturn sum(items)\nx = 1\n"
    put(desk.project, {"a.py": text})
    with pytest.raises(Refused) as refusal:
        use("edit_file", path="a.py", old=old, new="y")
    assert advice in str(refusal.value)
    assert (desk.project / "a.py").read_text() == text


def test_an_edit_can_replace_every_match(use, desk):
    put(desk.project, {"a": "x y x"})
    assert "2 places" in use("edit_file", path="a", old="x", new="z", all=True)
    assert (desk.project / "a").read_text() == "z y z"


def test_the_file_tools_keep_to_the_policy(use, desk, tmp_path):
    put(tmp_path, {"outside/a": "needle"})
    (desk.project / "link").symlink_to(tmp_path / "outside")
    bounded = {"read": "workingDir", "write": "workingDir"}
    for name in ("read_file", "write_file", "edit_file", "search"):
        with pytest.raises(Refused, match="workingDir"):
            use(name, bounded, path="link/a", content="", old="needle", new="", pattern="needle")
    assert use("search", bounded, pattern="needle") == "0 matching lines."
    assert (tmp_path / "outside/a").read_text() == "needle"


def test_search_skips_what_git_ignores(use, desk):
    names = ["a.py", "a.log", "build/b.py", "src/keep.log", "src/c.log", "src/d.py", ".git/e", ".github/f"]
    put(desk.project, dict.fromkeys(names, "one\nfind(me\n"))
    put(desk.project, {".gitignore": "*.log\n!\nbad\\\n[z-a]\n/build/\n", "src/.gitignore": "!keep.log\n"})
    assert use("search", pattern="find(me").split("\n")[1:] == [
        f"{name}:2:find(me" for name in (".github/f", "a.py", "src/d.py", "src/keep.log")
    ]
    assert "c.log" not in use("search", pattern="one", path="src")
    assert "build/b.py:1:one" in use("search", pattern="one", path="build/b.py")
    assert "build/b.py:1:one" in use("search", pattern="one", path="build")


def test_search_is_bounded_in_output_and_time(use, desk):
    put(desk.project, {"many": "hit\n" * 5000, "slow": "a" * 5000 + "!"})
    head, *rows = use("search", pattern="hit").split("\n")
    assert "narrow" in head and len(rows) == MAX_LINES
    policy = ToolPolicy(desk.brief(), desk.project)
    assert "ran out of time" in search("(a|aa)+$", desk.project, policy, desk.stop, 1000, seconds=0.05)
    with pytest.raises(Refused, match="too large"):
        use("search", pattern="(a{60000}){60000}")


def test_finish_takes_outputs_as_an_object_or_its_text_and_nothing_vague():
    finishes = []
    finish = finish_tool(finishes.append).call
    finish({"status": "done", "summary": "Did it.", "outputs": {"n": 1}})
    finish({"status": "done", "summary": "Did it.", "outputs": '{"n": 1}'})
    for wrong in ({"status": "ok"}, {"status": None}, {"summary": " "}, {"outputs": "words"}):
        with pytest.raises(Refused, match="Wrong arguments"):
            finish({"status": "done", "summary": "Did it."} | wrong)
    assert [each.outputs for each in finishes] == [{"n": 1}] * 2


def test_only_a_review_that_is_done_needs_a_verdict_and_only_such_a_one_approves():
    finishes = []
    finish = finish_tool(finishes.append, review=True).call
    for status, verdict in [("failed", None), ("blocked", ""), ("failed", "approve"), ("done", " Reject")]:
        finish({"status": status, "summary": "Looked.", "verdict": verdict})
    for verdict, message in [("", "needs a verdict"), ("maybe", "'approve' or 'reject'")]:
        with pytest.raises(Refused, match=message):
            finish({"status": "done", "summary": "Looked.", "verdict": verdict})
    assert [each.verdict for each in finishes] == [None, None, None, "reject"]


@pytest.mark.parametrize(
    ("encoding", "word", "other"),
    [("cp1251", "Ошибка", "Готово"), ("cp932", "表示", "完了"), ("cp1252", "Größe", "Höhe")],
)
def test_a_few_legacy_words_in_a_long_source_are_read_found_and_edited(use, desk, encoding, word, other):
    code = "int add(int a, int b) {\n    return a + b; /* the sum of both values */\n}\n" * 100
    text = f'{code}puts("{word}");\n{code}'
    (desk.project / "a.c").write_bytes(text.encode(encoding))
    assert word in use("read_file", path="a.c")
    assert "a.c:301:" in use("search", pattern=word)
    use("edit_file", path="a.c", old=word, new=other)
    assert (desk.project / "a.c").read_bytes() == text.replace(word, other).encode(encoding)


def test_a_file_that_changed_since_it_was_read_is_replaced_only_after_another_read(use, desk):
    put(desk.project, {"a": "one\n"})
    use("read_file", path="a")
    use("write_file", path="a", content="two\n")
    use("write_file", path="a", content="three\n")
    put(desk.project, {"a": "three\ntheirs\n"})
    use("edit_file", path="a", old="three", new="four")
    with pytest.raises(Refused, match="changed since you read it"):
        use("write_file", path="./a", content="five\n")
    assert use("read_file", path="a").endswith("four\ntheirs")
    use("write_file", path="a", content="five\n")
    assert (desk.project / "a").read_text() == "five\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the sandbox")
def test_a_link_that_appears_after_the_check_is_not_followed(tmp_path):
    put(tmp_path, {"outside/a": "private"})
    (tmp_path / "folder").symlink_to("outside")
    (tmp_path / "file").symlink_to("outside/a")
    for checked in (tmp_path / "folder/a", tmp_path / "file"):
        with pytest.raises(OSError, match=checked.name):
            text_files.read(checked, 1, None, 1000)
        with pytest.raises(OSError, match=checked.name):
            text_files.write(checked, "mine")
    assert (tmp_path / "outside/a").read_text() == "private"
