"""Where the comments and strings of a source text are, by Pygments.

It runs as a program of its own: a lexer can take very long on odd input, and a thread cannot be ended.
"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mailcrew.records.stop import Stop
    from mailcrew.workflow.verdicts.placeholders import Span

_TIMEOUT_MS = 20_000
_READ_AS = {".cjs": ".js", ".mts": ".ts", ".cts": ".ts", ".jsonc": ".json", ".svelte": ".html", ".h": ".cpp"}


def lex(name: str, text: str, stop: "Stop") -> "list[Span] | None":
    """None if the language is unknown, or the time ran out."""
    from mailcrew.system import process, secrets

    done = process.capture(
        [sys.executable, "-P", __file__],
        Path(__file__).parent,
        stop,
        timeout_ms=_TIMEOUT_MS,
        env=secrets.environment(),
        stdin=json.dumps([name, text]).encode(),
        limit=64 * 1024 * 1024,
    )
    failed = done.exit_code or done.timed_out or done.stdout.left_out
    return None if failed else json.loads(bytes(done.stdout))


def spans(name: str, text: str) -> "list[Span] | None":
    from pygments.lexers import find_lexer_class_for_filename
    from pygments.token import Comment, String

    path = Path(name)
    lexer = find_lexer_class_for_filename(path.stem + _READ_AS.get(path.suffix, path.suffix), text)
    if lexer is None:
        return None
    found: list[Span] = []
    end = 0
    # Positions are counted here, since those that nested lexers give are not reliable.
    for _, token, value in lexer().get_tokens_unprocessed(text + "\n"):
        start, end = end, min(end + len(value), len(text))
        span: Span
        if token in Comment and token not in (Comment.Preproc, Comment.PreprocFile, Comment.Hashbang):
            span = (start, end, "comment")
        elif token in String:
            span = (start, end, "docstring" if token in String.Doc else "string")
        else:
            continue
        if found and found[-1][1:] == (start, span[2]):
            span = (found.pop()[0], end, span[2])
        found.append(span)
    return found


if __name__ == "__main__":
    json.dump(spans(*json.load(sys.stdin)), sys.stdout)
