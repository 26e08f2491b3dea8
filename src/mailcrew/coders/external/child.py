"""A long-lived program that an SDK starts for us.

The SDKs hide its process id and share our terminal's process group with it. So they are given a
launcher, which starts a new session, records its id and then executes the program.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from mailcrew.records.errors import MailcrewError
from mailcrew.system import children, secrets
from mailcrew.text import line

LOG_LIMIT = 1_000_000

_LAUNCHER = """
import os, signal, sys
folder, *argv = sys.argv[1:]
if os.getsid(0) != os.getpid():
    os.setsid()
os.symlink(str(os.getpid()), folder + "/pid")
os.dup2(os.open(folder + "/stderr", os.O_WRONLY | os.O_APPEND), 2)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(argv[0], argv)
"""


def _interpreter(program: str) -> list[str]:
    """Resolve `#!/usr/bin/env node` on our `PATH`, since the child's may start with a project's tools."""
    with suppress(OSError), Path(program).open("rb") as file:
        named = re.fullmatch(rb"#! ?/usr/bin/env +(\w[\w.-]*)\s*", file.readline(200))
        if named and (found := shutil.which(named[1].decode())):
            return [str(Path(found).absolute())]
    return []


class Child:
    def __init__(self, command: Sequence[str], advice: str) -> None:
        program = shutil.which(Path(command[0]).expanduser())
        if program is None:
            raise MailcrewError(f"The program {command[0]} was not found. {advice}")
        self._folder = Path(tempfile.mkdtemp(prefix="mailcrew-child-"))
        self._log = self._folder / "stderr"
        self._log.touch()
        self._process: psutil.Process | None = None
        launcher = [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(self._folder)]
        self.argv = [*launcher, *_interpreter(program), str(Path(program).absolute()), *command[1:]]

    def empty_folder(self) -> Path:
        """To start it in. It is removed when the program is ended."""
        (self._folder / "empty").mkdir(exist_ok=True)
        return self._folder / "empty"

    def adopt(self) -> None:
        """Record the running process, so that the next daemon ends it if this one is killed."""
        if self._process is None:
            with suppress(FileNotFoundError, psutil.NoSuchProcess):
                self._process = psutil.Process(int((self._folder / "pid").readlink().name))
                children.adopt(self._process.pid)

    def alive(self) -> bool:
        """Whether it still runs. This is called before each use, so it also trims the log."""
        process = self._process
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            if process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                if self._log.stat().st_size > LOG_LIMIT:
                    os.truncate(self._log, 0)
                return True
        return False

    def last_words(self) -> str:
        """The end of its error output, as a sentence to append to a message."""
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 8000))
                text = secrets.mask(log.read(8000).decode(errors="replace")).strip()
        except FileNotFoundError:
            return ""
        return f" It said: {line(text[-500:], 500)}" if text else ""

    def end(self) -> None:
        """Kill it and all that it started. Harmless when repeated."""
        self.adopt()
        if self._process:
            children.release(self._process.pid)
        self._process = None
        shutil.rmtree(self._folder, ignore_errors=True)
