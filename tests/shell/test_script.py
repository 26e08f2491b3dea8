"""The allowlist's reader, against the programs that real bash starts."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mailcrew.coders.permissions.allowlist import ALLOWED
from mailcrew.shell.script import MAX_CHARACTERS, read_script


def passes(text):
    script = read_script(text)
    return not script.doubts and ALLOWED.issuperset(script.programs)


@pytest.fixture(scope="module")
def starts_unlisted(tmp_path_factory):
    """Runs a script in which `zap`, a program that only leaves a mark, is the unlisted one."""
    folder = tmp_path_factory.mktemp("bash")
    mark = folder / "mark"
    (folder / "zap").write_text(f"#!/bin/sh\n: > {mark}\n")
    (folder / "zap").chmod(0o755)
    environment = {"PATH": f"{folder}:{os.environ['PATH']}"}

    def run(text):
        mark.unlink(missing_ok=True)
        subprocess.run(["bash", "-c", text], cwd=folder, env=environment, input=b"", capture_output=True)
        return mark.exists()

    return run


EVERYDAY = [
    "cd src && python -m pytest -q 2>&1 | tail -20",
    "FOO=1 BAR='a b' ./gradlew test || exit 1",
    'export PATH="$PWD/bin:$PATH"; set -euo pipefail; : ; printf "%s\\n" a',
    'for f in *.py; do echo "$f: $(wc -l < "$f")"; done',
    'ls | while read -r name; do [ -f "$name" ] && echo "${name%.py}"; done',
    "if [[ $x =~ ^a(b|c)$ ]]; then echo $((1 + 2)); else false; fi",
    "case $1 in a|b) echo one;; *) echo two;; esac",
    "cat > a.sh <<'EOF'\nzap $(zap) `zap`\nEOF\nchmod +x a.sh",
    "cat <<EOF > a.txt\nhome is $HOME, \\$(not run)\n$(date)\nEOF",
    "cat <<-EOF\n\tindented\n\tEOF",
    "python3 - <<'PY'\nprint('a')\nPY",
    "python3 - <<'PY' | tail -1\nprint('a')\nPY",
    "cat > empty <<'EOF'\nEOF",
    "git commit -m \"$(cat <<'EOF'\nIt's a subject\n\nAnd a `body`.\nEOF\n)\"",
    'git commit -m "Two\nlines, with \\`ticks\\` and (brackets)"',
    "pip install \\\n  requests \\\n  rich",
    "make &&\n  make test  # a comment with `ticks`",
    "find . -name '*.py' -exec grep -l x {} + -o -exec rm {} \\;",
    "find . \\( -name a -o -name b \\) -print0 | xargs -0 -n1 -I{} cp {} out/",
    "find . -exec sh -c 'echo \"$1\"' _ {} \\;",
    'env -i A="$b" timeout -k 5 10s nohup bash -lc "npm test"',
    "time make -j2",
    'echo === results ===; [ "$(ls | wc -l)" -gt 0 -a "a|b" != c ] && test a == b',
    "echo '" + "日本語" * 300 + "'" + " ü" * 300,
    "command -v zap",
    'source .venv/bin/activate && . "$HOME/.cargo/env"',
    "bash -euo pipefail scripts/test",
    'check() { test -f "$1"; }\ncheck a',
    "trap 'kill $pid' EXIT; node server.js & pid=$!; sleep 1; wait",
    "diff <(sort a) <(sort b)",
    "echo `date` '$(zap)' \"\\$(zap)\"",
    "awk '{print $1}' a >b 2>/dev/null; echo a>b; echo \"exit: $?\"",
    "mkdir -p src/{a,b}; x=(1 2); echo ${x[@]} ${#x} ${y:-none}",
    "grep -rn 'a\\|b' . --include=*.py; echo $'a\\tb' café",
    "(cd a; ls) ; { ls; pwd; } > out",
    "",
]

HIDDEN = [
    "ls; zap",
    "ls && zap",
    "ls | zap",
    "ls\nzap",
    "ls\n\\zap",
    "ls a\n\\\nzap",
    "echo $(zap)",
    "echo `zap`",
    "echo `echo \\`zap\\``",
    'echo "a $(zap)"',
    "cat <(zap)",
    "A=$(zap) ls",
    "export A=$(zap)",
    "echo > $(zap)x",
    "c=zap; $c",
    '"z"ap',
    "z\\ap",
    "za\\\np",
    "{zap,a}",
    "./za?",
    "$'zap'",
    "bash -c zap",
    "bash -o pipefail -ec 'ls; zap'",
    'c=zap; sh -c "$c"',
    "echo zap | sh",
    "echo zap | bash -s a",
    "bash <<E\nzap\nE",
    "bash <<< zap",
    "source <(echo zap)",
    "echo zap | . /dev/stdin",
    "env A=1 zap",
    "env -u ls zap",
    "env -S 'zap ls'",
    "env >out zap",
    "true && env 2>&1 zap",
    "env <<E zap\nE",
    "echo a | xargs zap",
    "echo zap | xargs env",
    "echo zap | xargs sh -c",
    "echo zap | xargs -I ls env ls",
    "echo zap | xargs -I{} sh -c '{}'",
    "time zap",
    "time -p zap",
    "timeout 5 zap",
    "timeout -s KILL 5 zap",
    "t='5 zap'; timeout $t ls",
    "nohup zap",
    "exec zap",
    "command zap",
    "builtin eval zap",
    "eval 'ls;' zap",
    "trap zap EXIT",
    "find . -maxdepth 0 -exec ls \\; -exec zap {} +",
    "find . -name zap -exec {} \\;",
    "cat <<E\n`zap`\nE",
    "cat <<E\n  $(zap)\nE",
    "cat <<E\n$\\\n(zap)\nE",
    "cat <<E\n  E\n'$(zap)'\nE",
    "cat <<'E' && zap\nE",
    "echo ${x:-`zap`}",
    "x=a; echo ${x#$(zap)}",
    "echo \"${x:-'$(zap)'}\"",
    "echo $(( $(zap) + 1 ))",
    "[[ -n $(zap) ]]",
    "case a in $(zap)) ;; esac",
    "f() { zap; }; f",
    "false && zap() { :; }; zap",
    "zap() { :; }; unset -f zap; zap",
    "zap() { :; }; env zap",
    "echo a\\ #; zap",
    "echo a\r#; zap",
    "! zap",
    "[ a | zap ]",
    "[ a || zap ]",
    'echo "$ $(zap)"',
    "cat <(echo == a && zap)",
    "echo == [[ a == b; zap ]]",
]


@pytest.mark.parametrize("text", EVERYDAY)
def test_everyday_commands_pass(text):
    assert passes(text), read_script(text)


@pytest.mark.parametrize("text", HIDDEN)
def test_an_unlisted_program_is_refused_wherever_it_stands(text, starts_unlisted):
    assert starts_unlisted(text)
    assert not passes(text)


def quoted(text):
    return "'" + text.replace("'", "'\\''") + "'"


FRAMES = [
    "true; @", "true && @", "false || @", "echo | @", "true\n@", "true \\\n@", "true # @", "(@)", "{ @; }",
    "echo $(@)", 'echo "$(@)"', "echo `@`", "echo '@'", 'echo "@"', "echo \\@", "echo @", "cat <(@)",
    "echo ${x:-@}", 'echo "${x:-@}"', "echo ${PATH#@}", "echo ${PATH/a/@}", "a=@", "a=1 @", "env @", "time @",
    "timeout 9 @", "echo a | xargs @", "command @", "eval @", "! @", "if @; then :; fi", "@ 2>&1", "2>&1 @",
    "cat <<E\n@\nE", "cat <<'E'\n@\nE", "cat <<-E\n\t@\n\tE", "cat <<< @", "[[ a == @ ]]", "[ @ ]", "$(@)",
    "for i in @; do :; done", "case a in a) @;; esac", "export a=@", "\\@", "@\\", "@'", '@"', "@\n", " @",
]  # fmt: skip
SCRIPTS = st.recursive(
    st.sampled_from(["zap", "zap a", "true", "$(zap)", "`zap`"]),
    lambda inner: st.one_of(
        st.builds(lambda frame, text: frame.replace("@", text), st.sampled_from(FRAMES), inner),
        st.builds(lambda frame, text: frame.replace("@", text), st.sampled_from(FRAMES), inner),
        st.builds(
            lambda runner, text: f"{runner} {quoted(text)}", st.sampled_from(["bash -c", "eval"]), inner
        ),
        st.builds("{}{}{}".format, inner, st.sampled_from(["\n", " ", "; ", ""]), inner),
    ),
    max_leaves=4,
)


@settings(max_examples=600)
@given(SCRIPTS)
def test_bash_starts_no_unlisted_program_in_a_script_that_passes(starts_unlisted, text):
    assert not (passes(text) and "zap" in text and starts_unlisted(text))


@settings(max_examples=200)
@given(st.text("ab $`'\"\\(){}[]<>|&;#=-\n\té\0", max_size=30))
def test_any_text_is_read_without_a_crash(text):
    assert all(read_script(text).doubts)


@pytest.mark.parametrize(
    "text", ["echo " + "a" * MAX_CHARACTERS, "env " * 50 + "ls", "eval " * 50 + "ls", "ls (", "echo 'a"]
)
def test_what_is_too_long_too_deep_or_broken_is_doubted(text):
    assert read_script(text).doubts


def test_parsing_gives_up_when_its_time_is_spent():
    assert "so long" in read_script("${" * 90_000, seconds=0.05).doubts[0]


def test_deep_nesting_needs_no_recursion():
    assert "zap" in read_script("echo " + "$(echo " * 1100 + "$(zap)" + ")" * 1100).programs
