"""A command's output as a terminal would leave it: no colour codes, and only a redrawn line's last state."""

import re

_MOVES = re.compile(r"([\r\b\n]|\x1b\[\d{0,4}[ABEFGJK])")
_ESCAPES = re.compile(
    r"\x1b(?!\[\d{0,4}[ABEFGJK])(?:"  # all but the moves
    r"\[[0-?]*+[ -/]*+[@-~]"  # colours and modes
    r"|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)"  # titles and links
    r"|[ -/]*+[0-~]|)|\x07"
)
_WIDEST = 4096
"""A longer line is not drawn over, since each change copies it."""


def as_displayed(output: str) -> str:
    """Clearing the whole screen is ignored, so that nothing that was printed before is lost."""
    text = _ESCAPES.sub("", output).replace("\r\n", "\n")
    if not re.search(r"[\r\b\x1b]", text):
        return text
    rows, row, column = [""], 0, 0
    for piece in filter(None, _MOVES.split(text)):
        move, number = (piece[-1], int(piece[2:-1] or 0)) if piece[0] == "\x1b" else ("", 0)
        if piece == "\n" or len(rows[row]) > _WIDEST:
            row, column = row + 1, 0
            if row == len(rows):
                rows.append("")
        here = rows[row]
        if piece == "\r":
            column = 0
        elif piece == "\b":
            column = max(0, column - 1)
        elif move in ("A", "B", "E", "F"):
            distance = (number or 1) * (-1 if move in "AF" else 1)
            row = max(0, min(row + distance, len(rows) - 1))
            column = column if move in "AB" else 0
        elif move == "G":
            column = min(max(0, number - 1), len(here) + 1)
        elif move == "K":
            rows[row] = here[:column] if number == 0 else " " * column + here[column:] if number == 1 else ""
        elif move == "J" and number == 0:
            rows[row:] = [here[:column]]
        elif not move and piece != "\n":
            rows[row] = here[:column].ljust(column) + piece + here[column + len(piece) :]
            column += len(piece)
    return "\n".join(rows)
