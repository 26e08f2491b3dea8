"""Where log events go: JSON lines in a rotated file, and sentences on the console."""

import json
import logging
import math
import os
import sys
import threading
from contextlib import closing, suppress
from datetime import datetime
from logging.handlers import RotatingFileHandler
from typing import TYPE_CHECKING, Any, NoReturn

import structlog
from structlog.typing import EventDict

from mailcrew.records.base import stamp
from mailcrew.system import clock, secrets
from mailcrew.system.terminal import printable
from mailcrew.text import cut

if TYPE_CHECKING:
    from mailcrew.records.config.root import LoggingConfig

BACKUPS = 5
_LONGEST_FIELD = 64_000
_LEVELS = {"debug": 10, "info": 20, "warn": 30, "warning": 30, "error": 40, "critical": 50}
_COLOURS = {"warning": "33", "error": "31", "critical": "31"}


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise  # the standard handler would print a traceback for each line


class _Sink:
    """The last structlog processor. There is only one, so that existing loggers follow a reloaded config."""

    def __init__(self) -> None:
        self.file: LoggingConfig | None = None
        self._failing = False
        self.level = logging.INFO
        self.console = False
        self.prefix = ""
        self._lock = threading.RLock()

    def __call__(self, _logger: object, _method: str, event: EventDict) -> NoReturn:
        level = _LEVELS[event["level"]]
        to_file = self.file if level >= self.level else None
        to_console = self.console and level >= max(self.level, logging.INFO) and event.get("text")
        if to_file or to_console:
            now = clock.now()
            entry = _clean(
                {"timestamp": stamp(now), "level": event["level"], "event": event["event"], **event}
            )
            with self._lock:
                if to_console:
                    self._show(now, entry["level"], entry.get("task"), str(entry["text"]))
                if to_file:
                    self._write(now, to_file, json.dumps(entry))
        raise structlog.DropEvent

    def _write(self, now: datetime, config: "LoggingConfig", line: str) -> None:
        """The file is opened for each line, so that a log that was moved or deleted is created again."""
        try:
            config.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(_LogFile(config.path, "a", config.max_size_mb << 20, BACKUPS)) as file:
                file.emit(logging.makeLogRecord({"msg": line}))
            self._failing = False
        except OSError as error:
            if not self._failing:
                problem = f"Cannot write the log {config.path}: {error.strerror}. Work goes on."
                self._show(now, "error", None, problem)
            self._failing = True

    def _show(self, now: datetime, level: str, task: object, text: str) -> None:
        with suppress(OSError, ValueError):  # the terminal is closed
            coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")

            def paint(part: str, colour: str | None) -> str:
                part = printable(part)
                return f"\x1b[{colour}m{part}\x1b[0m" if coloured and colour and part else part

            # Further lines are indented, so that logged text cannot look like a log line of its own.
            text = cut(text, 4000).rstrip().replace("\n", "\n" + " " * 9)
            parts = (
                paint(f"{now.astimezone():%H:%M:%S}", "2"),
                paint(self.prefix, "35"),
                paint(f"[{task}]" if task else "", "36"),
                paint(f"{level}: {text}" if level in _COLOURS else text, _COLOURS.get(level)),
            )
            sys.stderr.write(" ".join(filter(None, parts)) + "\n")
            sys.stderr.flush()


class _Libraries(logging.Handler):
    """Sends libraries' warnings to the log file with secrets masked, instead of to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(
            logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING,
            "library_message",
            library=record.name,
            message=self.format(record),
        )


_sink = _Sink()
_libraries = _Libraries(logging.WARNING)


def configure(config: "LoggingConfig | None", *, console: bool, prefix: str = "") -> None:
    """Call again at any time. With no config there is no file."""
    level = config.level if config else "info"
    _sink.level = _LEVELS.get(os.environ.get("LOG_LEVEL", "").strip().lower(), _LEVELS[level])
    _sink.file = config
    _sink.console = console
    _sink.prefix = prefix
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.format_exc_info,
            _sink,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        logger_factory=structlog.ReturnLoggerFactory(),
    )
    logging.getLogger().addHandler(_libraries)


def _clean(value: object) -> Any:
    """As JSON data. Secrets are masked before text is cut, so that no half of one is left."""
    if isinstance(value, dict):
        return {secrets.mask(str(key)): _clean(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_clean(inner) for inner in value]
    if isinstance(value, datetime):
        return stamp(value)
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return cut(secrets.mask(str(value)), _LONGEST_FIELD)
