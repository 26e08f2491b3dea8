"""Reads a shell script far enough to say how each placeholder (hole) in it is quoted and used.

tree-sitter-bash cannot do this: it does not parse the inside of here-documents and `${...}`.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from mailcrew.shell import programs
from mailcrew.shell.programs import HOLE

Quoting = Literal["bare", "single", "double", "comment"]
Use = Literal["data", "script", "number", "unsure", "command"]
_STRICTNESS: tuple[Use, ...] = ("data", "script", "number", "unsure", "command")

_DEEPEST = 40
_RESERVED = frozenset(
    {"!", "{", "}", "do", "done", "elif", "else", "esac", "fi", "if", "then", "until", "while"}
)
_REDIRECT = re.compile(r"\d{0,9}(<<<|<<-|<<|>>|<&|>&|<>|>\||<|>)[ \t]*")
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&|[;&|\n]")
_SPECIAL = re.compile(r"[ \t\n;&|<>()'\"\\$`}]")
_PARAMETER = re.compile(r"(?:\w+|[@*#?$!-])(?::?[-=?+]|##?|%%?)")


class InvalidShell(ValueError):
    """The script is not valid shell."""


@dataclass
class Hole:
    at: int
    quoting: Quoting
    use: Use = "data"


@dataclass
class HereDocument:
    delimiter: str
    spelled: slice
    """Where the delimiter stands after `<<`."""
    quoted: bool
    strips_tabs: bool
    is_script: bool = False
    body: slice = field(default_factory=lambda: slice(0, 0))


@dataclass
class _Word:
    raw: str = ""
    text: str = ""
    """Without quotes, and with `$_` for each expansion."""
    direct: list[Hole] = field(default_factory=list)
    """The holes that `text` shows."""
    holes: list[Hole] = field(default_factory=list)
    """Those inside its expansions too."""


class ParsedScript:
    """Raises `InvalidShell`."""

    def __init__(self, text: str, depth: int = 0) -> None:
        self.holes: list[Hole] = []
        self.quoted_documents: list[HereDocument] = []
        """Those that have holes."""
        self._text = text
        self._at = 0
        self._end = len(text)
        self._depth = depth
        self._pending: list[HereDocument] = []
        self._commands(nested=False)

    def _peek(self, length: int = 1) -> str:
        return self._text[self._at : min(self._at + length, self._end)]

    def _find(self, closer: str, what: str) -> int:
        if (found := self._text.find(closer, self._at, self._end)) < 0:
            raise InvalidShell(f"{what} is never closed")
        return found

    def _line_end(self) -> int:
        found = self._text.find("\n", self._at, self._end)
        return self._end if found < 0 else found

    def _plain_end(self) -> int:
        special = _SPECIAL.search(self._text, self._at + 1, self._end)
        return special.start() if special else self._end

    def _take(self, end: int, quoting: Quoting, word: _Word, use: Use = "data") -> None:
        """Everything up to `end` is literal."""
        end = min(end, self._end)
        holes = [Hole(at, quoting, use) for at in range(self._at, end) if self._text[at] == HOLE]
        self.holes += holes
        word.direct += holes
        word.text += self._text[self._at : end]
        self._at = end

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InvalidShell(f"it is nested more than {_DEEPEST} deep")

    def _commands(self, *, nested: bool) -> None:
        self._descend()
        words: list[_Word] = []
        in_pattern = False
        pipeline = len(self.holes)
        while char := self._peek():
            if char in " \t" or self._peek(2) == "\\\n":
                self._at += 2 if char == "\\" else 1
            elif char == "#":
                self._take(self._line_end(), "comment", _Word())
            elif redirect := _REDIRECT.match(self._text, self._at, self._end):
                self._at = redirect.end()
                self._redirect(redirect[1])
            elif char in "()" and in_pattern:
                self._at += 1
                in_pattern = char == "("
            elif self._peek(2) == "((":
                self._arithmetic("(", ")")
            elif char == "(":
                self._at += 1
                self._commands(nested=True)
                if self._text.endswith("()", 0, self._at):
                    self._judge(words[-1:], pipeline)
                    words = []
            elif char == ")":
                break
            elif operator := _OPERATOR.match(self._text, self._at, self._end):
                self._at = operator.end()
                self._judge(words, pipeline)
                if char == "\n":
                    self._documents()
                if words and operator[0] not in ("|", "|&"):
                    pipeline = len(self.holes)
                words = []
                in_pattern = in_pattern or operator[0].startswith((";;", ";&"))
            else:
                word = self._word()
                if in_pattern:
                    in_pattern = word.raw != "esac"
                elif word.raw == "in" and len(words) == 2 and words[0].raw == "case":
                    words, in_pattern = [], True
                elif word.raw in ("do", "{") and len(words) == 2 and words[0].raw in ("for", "function"):
                    words = []
                elif words or word.raw not in _RESERVED:
                    words.append(word)
        if nested != (char == ")"):
            raise InvalidShell("a ( is never closed" if nested else "a ) closes nothing")
        self._judge(words, pipeline)
        self._at += len(char)
        self._depth -= 1

    def _redirect(self, operator: str) -> None:
        start = self._at
        target = self._word()
        if operator in ("<<", "<<-"):
            _restrict(target.holes, "unsure")
            quoted = any(mark in target.raw for mark in "'\"\\")
            self._pending.append(HereDocument(target.text, slice(start, self._at), quoted, operator == "<<-"))
        elif operator in ("<&", ">&"):
            _restrict(target.holes, "number")

    def _documents(self) -> None:
        pending, self._pending = self._pending, []
        for document in pending:
            start, first = self._at, len(self.holes)
            while self._at < self._end:
                line = self._text[self._at : self._line_end()]
                if (line.lstrip("\t") if document.strips_tabs else line) == document.delimiter:
                    break
                self._at = min(self._line_end() + 1, self._end)
            document.body, after = slice(start, self._at), min(self._line_end() + 1, self._end)
            body = _Word()
            outer, self._at, self._end = self._end, start, document.body.stop
            if document.quoted:
                plain = re.fullmatch(r"\w[\w-]*", document.delimiter)
                self._take(self._end, "double", body, "data" if plain else "unsure")
                self.quoted_documents += [document] if body.direct else []
            elif HOLE in self._text[document.body]:
                self._double(body, closer="")
            self._at, self._end = after, outer
            if document.is_script:
                body.holes = self.holes[first:]
                self._code([body])

    def _word(self, *, braced: bool = False, in_double: bool = False) -> _Word:
        word, start, first = _Word(), self._at, len(self.holes)
        while (char := self._peek()) and char not in ("}" if braced else " \t\n;&|<>()"):
            if char == "'":
                self._at += 1
                # Inside "${x:-...}", shells disagree on whether these are quotes.
                self._take(self._find("'", "a '"), "single", word, "unsure" if in_double else "data")
                self._at += 1
            elif char == '"':
                self._at += 1
                self._double(word, closer='"')
            elif self._peek(2) == "$'" and not in_double:
                self._dollar_quote(word)
            elif char == "\\":
                self._escape(word)
            elif not self._expansion(word, in_double):
                self._take(self._plain_end(), "bare", word)
        word.raw, word.holes = self._text[start : self._at], self.holes[first:]
        return word

    def _double(self, word: _Word, closer: str) -> None:
        while (char := self._peek()) != closer:
            if not char:
                raise InvalidShell('a " is never closed')
            if char == "\\" and self._peek(2)[1:] in ("$", "`", "\\", "\n", HOLE, closer):
                self._escape(word)
            elif not self._expansion(word, in_double=True, in_document=not closer):
                self._take(self._plain_end(), "double", word)
        self._at += len(closer)

    def _escape(self, word: _Word) -> None:
        self._at += 1
        self._take(self._at + 1, "bare", _Word() if self._peek() == "\n" else word, "unsure")

    def _dollar_quote(self, word: _Word) -> None:
        """bash has `$'...'`. dash reads a dollar sign and plain quotes."""
        self._at += 2
        self._take(self._find("'", "a '"), "single", word, "unsure")
        if self._text[self._at - 1] == "\\":
            self._take(self._end, "bare", word, "unsure")
        else:
            self._at += 1

    def _expansion(self, word: _Word, in_double: bool, in_document: bool = False) -> bool:
        if self._peek() == "`":
            self._backticks()
        elif self._peek(3) == "$((" or self._peek(2) == "$[":
            self._at += 1
            self._arithmetic(*("()" if self._peek() == "(" else "[]"))
        elif self._peek(2) == "$(":
            self._at += 2
            pending, self._pending = self._pending, []
            self._commands(nested=True)
            self._pending = pending
        elif self._peek(2) == "${":
            self._braces(in_double, in_document)
        elif self._peek(2) in ("$$", f"${HOLE}"):
            self._take(self._at + 2, "bare", _Word(), "unsure")
        else:
            return False
        word.text += "$_"
        return True

    def _braces(self, in_double: bool, in_document: bool) -> None:
        self._descend()
        self._at += 2
        known = _PARAMETER.match(self._text, self._at, self._end)
        inside = self._word(braced=True, in_double=in_double)
        if self._peek() != "}":
            raise InvalidShell("a ${ is never closed")
        # In a here-document, dash takes a quoted pattern as a pattern all the same.
        if not known or (in_document and known[0][-1] in "#%"):
            _restrict(inside.holes, "unsure")
        self._at += 1
        self._depth -= 1

    def _backticks(self) -> None:
        start = end = self._at + 1
        while end < self._end and self._text[end] != "`":
            end += 2 if self._text[end] == "\\" else 1
        if end >= self._end:
            raise InvalidShell("a ` is never closed")
        self._at, inside = start, self._text[start:end]
        # Backslashes are read twice here, by rules that differ from shell to shell.
        if HOLE not in inside or re.search(r"\\[\\`$\"]|<<", inside):
            self._take(end, "bare", _Word(), "unsure")
        else:
            outer, self._end = self._end, end
            self._commands(nested=False)
            self._end = outer
        self._at = end + 1

    def _arithmetic(self, opener: str, closer: str) -> None:
        depth = 0
        for end in range(self._at, self._end):
            depth += (self._text[end] == opener) - (self._text[end] == closer)
            if not depth:
                quoted = re.search(r"['`\\]|\$[({\0]", self._text[self._at : end])
                self._take(end + 1, "double", _Word(), "unsure" if quoted else "number")
                return
        raise InvalidShell(f"a {opener} is never closed")

    def _judge(self, words: list[_Word], pipeline: int) -> None:
        """Restrict the holes of a simple command by what its program does with them."""
        if not words:
            return
        roles = programs.roles([word.text for word in words], [word.raw for word in words])
        for index in roles.programs:
            _restrict(words[index].holes, "command")
        for index in roles.numbers:
            _restrict(words[index].holes, "number")
        for index in roles.names + roles.other_code:
            _restrict(words[index].holes, "script")
        if roles.shell_code:
            self._code([words[index] for index in roles.shell_code])
        if roles.runs_input:
            arguments = {hole.at for word in words for hole in word.holes}
            _restrict([hole for hole in self.holes[pipeline:] if hole.at not in arguments], "script")
            for document in self._pending:
                document.is_script = True

    def _code(self, words: list[_Word]) -> None:
        """A shell will read these words again, as a script."""
        _restrict([hole for word in words for hole in word.holes], "script")
        if direct := [hole for word in words for hole in word.direct]:
            try:
                uses = [
                    hole.use for hole in ParsedScript(" ".join(w.text for w in words), self._depth + 8).holes
                ]
            except InvalidShell:
                uses = ["unsure"] * len(direct)
            for hole, use in zip(direct, uses, strict=True):
                _restrict([hole], use)


def _restrict(holes: list[Hole], use: Use) -> None:
    for hole in holes:
        hole.use = max(hole.use, use, key=_STRICTNESS.index)
