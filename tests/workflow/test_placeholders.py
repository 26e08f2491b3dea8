import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.gates.lexer import spans
from mailcrew.workflow.verdicts.placeholders import in_code, in_prose, is_prose, suspects


def found(name, text):
    lines = in_code(name, text, spans(name, text))
    assert set(lines) <= set(suspects(name, text))
    return list(lines)


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.py", "    return None  # FIXME handle errors"),
        ("a.py", '    """TODO: describe."""'),
        ("a.py", "    # Your code here"),
        ("a.py", "    pass  # implement later"),
        ("a.py", "# (other methods remain the same)"),
        ("a.py", "    ...  # existing code"),
        ("a.py", '    raise NotImplementedError("TODO")'),
        ("a.js", "// ... existing imports ..."),
        ("a.js", "function f() { /* ... */ }"),
        ("a.js", "// In a real implementation, this would call the API"),
        ("a.ts", "const a = 1; // …rest of the component"),
        ("a.ts", "  // ... keep existing code (handlers and state)"),
        ("a.tsx", "const a = <div>{/* ... previous markup ... */}</div>;"),
        ("a.go", "\t// TODO(ann): retry"),
        ("a.go", "\t// ..."),
        ("a.rs", "fn f() { todo!() }"),
        ("a.rs", "// Remaining tests omitted for brevity."),
        ("A.java", "/* Rest of the class stays unchanged */"),
        ("a.kt", "fun f(): Int = TODO()"),
        ("a.scala", "def f: Int = ???"),
        ("a.c", "// Implementation goes here"),
        ("a.rb", "# todo: implement"),
        ("a.sql", "-- ... other tables unchanged ..."),
        ("a.sh", "# [rest of the script as before]"),
        ("a.yaml", "# ... more settings ..."),
        ("a.css", "/* ...existing styles... */"),
        ("a.html", "<!-- Same as before -->"),
        ("a.html", "<p>Lorem ipsum dolor</p>"),
        ("a.html", "<script>// TODO: wire up\n</script>"),
        ("Dockerfile", "# everything else unchanged"),
        ("a.unknown", "x = 1 // TODO: two"),
    ],
)
def test_a_stub_or_an_elision_in_code_is_found(name, row):
    assert found(name, f"\n{row}\n") == [2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.ts", "enum State {\n  TODO,\n  DONE,\n}\nconst s = State.TODO ?? 'TBD';"),
        ("a.go", "ctx := context.TODO() // context.TODO() is fine here"),
        ("a.go", "const s = `\n// TODO: implement\n`"),
        ("a.py", 'assert show(None) == "???"\nurl = "a # TODO: b"'),
        ("a.py", 'SAMPLE = """\n# ... existing code ...\nraise Error("TODO")\n"""'),
        ("a.py", "# Moves a card from TODO to DONE.\nx = 1\n# TODO items come first."),
        ("a.py", "assert total == 3  # same as before"),
        ("a.py", "# The second call must leave it the\n# same as before\nf()"),
        ("a.py", "# Skip the rest of the file.\nf()\n# ... and then close it\ng()\n# Existing tests\n"),
        (
            "a.py",
            "class P(Protocol):\n    def f(self): ...\n    def g(self):\n        raise NotImplementedError",
        ),
        ("a.js", "const a = `\n// ... existing code ...\n`;\nconst b = /\\/\\/ TODO: x/;"),
        ("a.js", "/**\n * Example:\n *   start();\n *   ...\n */"),
        ("a.pm", "#" + "." * 60),
        ("a.c", "#define TODO 1\n#include <TODO.h>"),
        ("a.sh", "cat <<E\n# TODO: yours\nE"),
        ("a.json", '{"status": "TODO", "note": "// TODO: x"}'),
        ("a.html", '<h2>TODO</h2><input placeholder="Name">'),
        ("a.unknown", 'say "a # TODO: b"'),
    ],
)
def test_finished_code_passes(name, text):
    assert found(name, text) == []


@pytest.mark.parametrize(
    "text",
    ["# TODO: this", "Up XX% in May", "Owner: ???", "[Insert title]", "<your name here>", "Dear {{name}}",
     "| Cost | TBD |", "[... rest of the document unchanged ...]", "<!-- same as before -->"],
)  # fmt: skip
def test_a_placeholder_in_prose_is_found(text):
    assert in_prose(text)[1] in text


@pytest.mark.parametrize(
    "text",
    ["A todo app", "TODOS = []", "Use `{{name}}`", "${{ inputs.x }}", "[Insert mode](a.md)", "Pass `TODO`.",
     "Drag it out of the TODO column.", "```js\n// ... existing code ...\n```", "The rest is unchanged.",
     "{% if name %}\nDear {{ name }}\n{% endif %}"],
)  # fmt: skip
def test_ordinary_prose_is_no_placeholder(text):
    assert in_prose(text) == {}


def test_prose_is_known_by_its_name():
    names = ["docs/a.MD", "README", "a.txt", "CMakeLists.txt", "Makefile", "a.py"]
    assert list(filter(is_prose, names)) == names[:3]


@given(
    st.sampled_from(["a.py", "a.js", "a.html", "a.unknown"]),
    st.lists(
        st.sampled_from(["# ", "// ", "/* ", "*/", "<!--", '"', "\n", "\r", "\f", "TODO", "...", "é", " "])
    ),
)
def test_any_text_can_be_read_and_only_its_own_lines_are_named(name, pieces):
    text = "".join(pieces)
    rows = text.split("\n")
    for number in (*in_code(name, text, spans(name, text)), *in_prose(text)):
        assert "TODO" in rows[number - 1] or "..." in rows[number - 1]
