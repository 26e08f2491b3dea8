"""The table of wrappers, checked against the programs themselves."""

import random
import shutil
import subprocess

import pytest

from mailcrew.records.errors import Refused
from mailcrew.shell.wrappers import WRAPPERS, Word, started_by
from mailcrew.workflow.commands import read

# The others need root, or are part of the shell.
REAL = ["env", "flock", "ionice", "nice", "nohup", "setsid", "stdbuf", "taskset", "time", "timeout", "xargs"]
VALUES = {"-C": ".", "--chdir": ".", "-a": "input", "--arg-file": "input", "-s": "9", "--max-chars": "999"}


def spelled(rng, syntax):
    """One option as people write it: whole, abbreviated, bundled or joined to its value."""
    flags, valued = syntax.flags.split(), syntax.valued.split()
    name = rng.choice([*flags, *valued, "--"])
    value = [VALUES.get(name, "0" if rng.random() < 0.3 else "1")] if name in valued else []
    short = [flag for flag in flags if len(flag) == 2]
    if len(name) > 4 and rng.random() < 0.2:
        name = name[:-1]
    elif len(name) == 2 and name != "--" and short and rng.random() < 0.3:
        name = rng.choice(short) + name[1]
    if value and rng.random() < 0.5:
        return [name + "=" * name.startswith("--") + value[0]]
    return [name, *value]


@pytest.mark.parametrize(
    "name", [prefix + name for name in REAL for prefix in ("", "g") if shutil.which(prefix + name)]
)
def test_both_readers_name_the_program_that_the_real_wrapper_runs(name, tmp_path):
    (tmp_path / "input").write_text("word\n")
    programs = [f"./{letter}" for letter in "abc"]
    for program in programs:
        (tmp_path / program).write_text(f"#!/bin/sh\necho {program}\n")
        (tmp_path / program).chmod(0o755)
    rng, syntax, agreed = random.Random(name), WRAPPERS[name], 0
    for _ in range(40):
        words = [word for _ in range(rng.randrange(3)) for word in spelled(rng, syntax)]
        words += ["9"] * syntax.operands + ["A=1"] * (syntax.assigns and rng.random() < 0.3)
        result = subprocess.run(
            [name, *words, *programs], cwd=tmp_path, input="word\n", capture_output=True, text=True
        )
        if result.stdout.strip() not in programs:
            continue
        ran = result.stdout.strip()
        template = " ".join(
            [shutil.which(name), *words, *("{{v}}" if word == ran else word for word in programs)]
        )
        assert read(template).in_command == ("v",), template
        try:
            [command] = started_by(name, [Word(word) for word in words + programs])
        except Refused:
            continue
        assert command[0].text == ran, words
        agreed += 1
    assert agreed


@pytest.mark.parametrize(
    "template",
    [
        "env --chdir {{v}} make {{v}}",
        "env --chdir={{v}} A={{v}} make",
        "sudo --preserve-env=PATH -nu {{v}} gtimeout {{v}} nice -10 make {{v}}",
        "command -v {{v}}",
        "find . -exec test -s {} \\; -name {{v}}",
    ],
)
def test_a_value_that_a_wrapper_takes_as_data_is_allowed(template):
    assert read(template).in_command == ()


@pytest.mark.parametrize("words", ["a-b=/ls zap", "-- - zap", "--uns ls zap", "-i-unset ls zap"])
def test_arguments_that_leave_the_program_unclear_are_refused(words):
    with pytest.raises(Refused, match="of env"):
        started_by("env", [Word(word) for word in words.split()])
