"""Finds the failure in `tests | tail`, whose exit code is that of `tail`.

`set -o pipefail` would change what a command does: `yes | head -1 && next` would skip `next`.
"""

import re
import signal

from mailcrew.records.work import Output

_MARK = "mailcrew-pipe-status"
# Descriptor 97 is the original stderr. There is no line break, so that bash's line numbers stay true.
_REPORT = f"""exec 97>&2; trap '{{ printf "<{_MARK} %s>" "${{PIPESTATUS[*]}}" >&97; }} 2>/dev/null' EXIT; """
_REPORTED = re.compile(rf"<{_MARK} (\d[\d ]{{0,200}})>")
_HEAD = re.compile(r"\|&?\s*head(?:\s+(?:-n\s*|-|--lines[= ])(\d{1,9}))?\s*\Z")
_STOPS_READING = re.compile(r"\|&?\s*(?:head\b|(?:grep|rg)\s+-\w*[qm])[^;\n]*\s*\Z")


def reporting(command: str) -> str:
    """The bash script that runs `command` and then reports the exit codes of its last pipeline."""
    return _REPORT + command if "|" in command else command


def with_failure(command: str, output: Output) -> Output:
    """The output without that report, and with the exit code of the pipeline's last failed command."""
    reports = _REPORTED.findall(output.stderr)
    codes = [int(code) for code in reports[-1].split()] if reports else [0]
    failed = [code for code in codes if code not in (0, 128 + signal.SIGPIPE)]
    hidden = output.ok and failed and codes[-1] == 0 and not _cut_short(command, output)
    code = failed[-1] if hidden else output.exit_code
    stderr = _REPORTED.sub("", output.stderr).replace(_REPORT, "")  # a syntax error quotes its line
    return output.model_copy(update={"stderr": stderr, "exit_code": code})


def _cut_short(command: str, output: Output) -> bool:
    """Whether the reader may have left early. Python, Node and others then exit with an ordinary error."""
    if head := _HEAD.search(command):
        return output.stdout.count("\n") >= int(head[1] or 10)
    return bool(_STOPS_READING.search(command[-1000:]))
