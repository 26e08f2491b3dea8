"""Starts and ends the child process that serves a GGUF file, and talks to it."""

import json
import re
import secrets
import selectors
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from mailcrew.llm.providers import loose
from mailcrew.llm.providers.chat_reply import ChatDraft
from mailcrew.llm.providers.client import Call
from mailcrew.llm.providers.openai import OpenAILLM
from mailcrew.llm.providers.partial_reply import Json, PartialReply
from mailcrew.records.config.models import Endpoint
from mailcrew.records.errors import MailcrewError
from mailcrew.records.stop import Stop
from mailcrew.system import children
from mailcrew.system.secrets import environment
from mailcrew.text import line

_LOAD_S = 600
_LOG_PREFIX = re.compile(r"^[\d.]+ E ", re.MULTILINE)


class Server:
    """The child process, ready once constructed. It lives for as long as we hold its stdin open."""

    def __init__(self, path: Path, window: int, threads: int, stop: Stop) -> None:
        self.key = secrets.token_urlsafe(24)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the server)
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            env=environment(),
            start_new_session=True,  # Ctrl-C is for the daemon, which then ends the server
        )
        self.pid = self._process.pid
        try:
            children.adopt(self.pid)
            with stop.interrupting(self._process.kill):
                self.url = self._greet(
                    {"path": str(path), "key": self.key, "window": window, "threads": threads}
                )
            stop.check()
            if not self.url:
                raise MailcrewError(
                    f"The model {path} could not be loaded: {self._complaint(0)}. "
                    "Check that it is a whole GGUF file, and that it fits in memory."
                )
        except BaseException:
            self.close()
            raise

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def last_words(self) -> str:
        return self._complaint(-1)

    def takes_tools(self) -> bool:
        """Tools sent to a model whose chat template has no place for them are silently dropped."""
        import httpx

        try:
            with httpx.Client(trust_env=False, timeout=60) as client:
                answer = client.get(f"{self.url}/props", headers={"Authorization": f"Bearer {self.key}"})
            properties = loose.mapping(loose.parse(answer.raise_for_status().content))
        except httpx.HTTPError as error:
            raise MailcrewError(f"The embedded model's server does not answer: {error}") from error
        return bool(loose.mapping(properties.get("chat_template_caps")).get("supports_tools"))

    def close(self) -> None:
        self._process.kill()  # it holds nothing worth saving
        self._process.wait()
        children.release(self.pid)
        for file in self._process.stdin, self._process.stdout, self._log:
            if file:
                file.close()

    def _complaint(self, which: int) -> str:
        """How the process ended, with one of its last errors. After a failed load, the first is the cause."""
        self._log.seek(max(0, self._log.seek(0, 2) - 20_000))
        errors = _LOG_PREFIX.split(self._log.read().decode(errors="replace"))
        said = [line(error, 600).rstrip(".") for error in errors if error.strip()]
        try:
            ending = f"its server ended with code {self._process.wait(1)}"
        except subprocess.TimeoutExpired:
            ending = "its server does not answer"
        return f"{ending} ({said[which]})" if said else ending

    def _greet(self, settings: dict[str, Any]) -> str:
        """Send the settings and return the server's address, which is empty if it failed to start."""
        tell, hear = self._process.stdin, self._process.stdout
        assert tell and hear
        try:
            tell.write(json.dumps(settings).encode() + b"\n")
        except BrokenPipeError:
            return ""
        with selectors.DefaultSelector() as selector:
            selector.register(hear, selectors.EVENT_READ)
            return hear.readline().decode().strip() if selector.select(_LOAD_S) else ""


class Client(OpenAILLM):
    """The OpenAI client for the embedded server: its key is passed directly, and slow prompts get time."""

    def __init__(self, endpoint: Endpoint, url: str, key: str) -> None:
        options = {**endpoint.options, "return_progress": True}
        # `json` makes the client send answer schemas; tools are sent whenever a request has them.
        ours = {"base_url": f"{url}/v1", "api_key_env": None, "tool_mode": "json", "options": options}
        self._server_key = key
        super().__init__(endpoint.model_copy(update=ours))

    def headers(self, key: str) -> dict[str, str]:
        return super().headers(self._server_key)

    def draft(self, call: Call) -> PartialReply:
        return _Reading()


class _Reading(ChatDraft):
    def take(self, event: Json) -> None:
        super().take(event)
        if "prompt_progress" in event:
            self.count(".")
