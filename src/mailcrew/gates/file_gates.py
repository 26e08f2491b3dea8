"""The completion gates that look at files. Each gives its findings, and raises `Refused` if it cannot run."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from wcmatch import glob

from mailcrew.gates import reading
from mailcrew.gates.changes import WorkChanges
from mailcrew.gates.commit import NextCommit
from mailcrew.gates.lexer import lex
from mailcrew.records.errors import Refused
from mailcrew.records.gates import CompletionGates, FileGate
from mailcrew.step_job import StepJob
from mailcrew.text import count, line
from mailcrew.workflow.verdicts import criteria, documents, placeholders

_GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE
_MOST_FILES = 10_000
_HEAD = 8192
_MARKDOWN = (".md", ".markdown")


class FileGates:
    """One method for each gate."""

    def __init__(self, job: StepJob, gates: CompletionGates, work_changes: WorkChanges) -> None:
        self._job, self._gates, self._work_changes = job, gates, work_changes
        self._commit = NextCommit(job, work_changes)

    def deliverables(self) -> Iterator[str]:
        for pattern, names in self.promised.items():
            if not self._found[pattern]:
                yield f"{pattern} is missing"
            elif not names:
                name = self._found[pattern][0]
                yield f"{name} would not be committed: {self._omitted[name]}."
            for name in names:
                head = reading.read_bytes(self._job.cwd, name, _HEAD)
                if len(head) < _HEAD and not reading.text_of(head).strip():
                    yield f"{name} is empty"

    def placeholder(self) -> Iterator[str]:
        for name in self._delivered:
            self._job.stop.check()
            head = reading.read_bytes(self._job.cwd, name, _HEAD)
            if b"\0" in head and "\0" in reading.text_of(head):
                continue
            text = reading.read_text(self._job.cwd, name)
            rows, prose = text.split("\n"), placeholders.is_prose(name)
            found = placeholders.in_prose(text) if prose else {}
            numbers = list(found if prose else placeholders.suspects(name, text))
            added = self._added_lines(name) if numbers and b"\0" not in head else None
            numbers = [number for number in numbers if added is None or rows[number - 1].strip() in added]
            if numbers and not prose:
                found = placeholders.in_code(name, text, lex(name, text, self._job.stop))
            for number in filter(found.__contains__, numbers):
                row = line(rows[number - 1], 120)
                yield f"{name}:{number} holds the placeholder '{found[number]}': {row}"

    def file(self) -> Iterator[str]:
        least = (self._gates.file if isinstance(self._gates.file, FileGate) else FileGate()).min_bytes
        for name in self._delivered:
            if documents.is_single_pixel_png(reading.read_bytes(self._job.cwd, name, 24)):
                yield f"{name} is a 1x1 PNG"
            elif (size := reading.inside(self._job.cwd, name).stat().st_size) < least:
                yield f"{name} has {count(size, 'byte')}, and needs at least {least:,}"

    def structure(self) -> Iterator[str]:
        for name in self._delivered:
            if name.lower().endswith(_MARKDOWN):
                for fault in documents.structural_faults(reading.read_text(self._job.cwd, name)):
                    yield f"{name}: {fault}"

    def protected(self) -> Iterator[str]:
        # Only local values: neither mail nor a model may choose what is protected.
        local = self._job.values.local
        given = [_relative(reading.resolved(pattern, local, {})) for pattern in self._gates.protected_paths]
        matcher = glob.compile([*given, *(f"{pattern}/**" for pattern in given)], flags=_GLOB)
        changed = {change.path: change.status for change in self._work_changes.changes}
        for path in filter(matcher.match, changed):
            yield f"{path} is protected, and was {changed[path]}. Put it back as it was."
        for path in filter(matcher.match, self._work_changes.committed()):
            if path not in changed:
                yield f"{path} is protected, and a commit changes it. Commit it as it was."

    @cached_property
    def promised(self) -> dict[str, list[str]]:
        """Each deliverable as it was named, and the files that match it and will be delivered."""
        return {
            pattern: [name for name in names if name not in self._omitted]
            for pattern, names in self._found.items()
        }

    @cached_property
    def _omitted(self) -> dict[str, str]:
        return self._commit.omits([name for names in self._found.values() for name in names])

    @cached_property
    def _found(self) -> dict[str, list[str]]:
        if self._gates.deliverables == "auto":
            named = criteria.promised_paths(self._job.run.prompt)
            return {path: self._find(glob.escape(path)) or self._with_same_name(path) for path in named}
        values = self._job.values
        literal = {name: glob.escape(value) for name, value in values.outside.items()}
        return {
            line(values.fill(template)): self._find(reading.resolved(template, values.local, literal))
            for template in self._gates.deliverables or []
        }

    @cached_property
    def _delivered(self) -> list[str]:
        """Where no deliverable is named, whatever the run added or changed."""
        if self.promised:
            return sorted({name for names in self.promised.values() for name in names})
        paths = [self._job.cwd / change.path for change in self._work_changes.changes]
        names = [str(p.relative_to(self._job.cwd)) for p in paths if p.is_file() and not p.is_symlink()]
        omitted = self._commit.omits(names)
        return [name for name in names if name not in omitted]

    def _added_lines(self, name: str) -> set[str] | None:
        """None where git cannot tell: then every line counts."""
        path = reading.inside(self._job.cwd, name).relative_to(self._job.cwd.resolve())
        added = self._work_changes.added_lines(str(path))
        return None if added is None else {text.removeprefix("\ufeff").strip() for text in added}

    def _find(self, pattern: str) -> list[str]:
        """A folder stands for the files in it."""
        pattern, names = _relative(pattern), []
        flags = _GLOB | glob.NODIR
        for name in glob.iglob([pattern, f"{pattern}/**"], flags=flags, root_dir=self._job.cwd):
            self._job.stop.check()
            if ".git" not in Path(name).parts and reading.inside(self._job.cwd, name).is_file():
                names.append(name)
            if len(names) > _MOST_FILES:
                raise Refused(f"'{line(pattern)}' matches over {_MOST_FILES:,} files. Narrow it.")
        return sorted(names)

    def _with_same_name(self, path: str) -> list[str]:
        """People write `parser.py` for `src/parser.py`."""
        names = self._find(f"**/{glob.escape(path)}") if "/" not in path else []
        omitted = self._commit.omits(names)
        return sorted(names, key=omitted.__contains__)[:1]


def _relative(pattern: str) -> str:
    path = PurePosixPath(pattern)
    if not pattern or path.is_absolute() or ".." in path.parts or "\0" in pattern:
        raise Refused(f"'{line(pattern)}' is not a path inside the project folder.")
    return str(path) if path.parts else "*"
