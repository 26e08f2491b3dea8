"""Starts an ACP agent, and opens conversations with it."""

import asyncio
import os
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import acp
import structlog
from acp import RequestError, schema
from acp.client.connection import ClientSideConnection
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from mailcrew.coders.external.acp.lending import Lending
from mailcrew.coders.external.acp.session import AcpSession, failure
from mailcrew.coders.external.child import Child
from mailcrew.coders.external.session import Session, Setup
from mailcrew.records.config.models import Endpoint
from mailcrew.records.config.root import Config
from mailcrew.records.errors import MailcrewError, ModelError, Unavailable
from mailcrew.system import secrets
from mailcrew.system.environment import UNATTENDED

log = structlog.get_logger()

MAX_SESSIONS = 100
"""An agent is restarted after this many conversations, since not all of them can close one."""


class AcpAgent:
    def __init__(self, endpoint: Endpoint, config: Config) -> None:
        if config.sandbox.mode != "none":
            raise MailcrewError(
                "The sandbox cannot confine an ACP agent, which runs commands by itself. "
                'Choose another `llm.provider`, or set `sandbox.mode` to "none".'
            )
        self._command = _command(endpoint)
        self.name = Path(self._command[0]).name
        self.model = endpoint.model
        self._key = endpoint.api_key_env
        self._child: Child | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._connection: ClientSideConnection | None = None
        self._lending: Lending | None = None
        self._sessions: dict[str, AcpSession] = {}
        self._opened = 0
        self._checked = False
        self._overrides: dict[str, str | None] = dict(UNATTENDED)
        """How its environment differs from ours. None takes a variable away."""

    async def start(self) -> None:
        if self._child and self._child.alive() and self._opened < MAX_SESSIONS:
            return
        await self.end()
        self._child = child = Child(self._command, "Install it, or correct `llm.command`.")
        key = {self._key: os.environ[self._key]} if self._key and self._key in os.environ else {}
        variables = {**secrets.environment(), **self._overrides, **key}
        self._process = process = await asyncio.create_subprocess_exec(
            *child.argv,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={name: value for name, value in variables.items() if value is not None},
            limit=DEFAULT_STDIO_BUFFER_LIMIT_BYTES,
        )
        self._connection = acp.connect_to_agent(cast(acp.Client, self), process.stdin, process.stdout)
        try:
            greeting = await self._connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
        except (OSError, RequestError, ValueError) as error:
            problem = f"`{secrets.mask(shlex.join(self._command))}` did not start as an ACP agent: {error}."
            raise Unavailable("outage", f"{problem}{child.last_words()} Check `llm.command`.") from error
        child.adopt()
        self.name = greeting.agent_info.name if greeting.agent_info else self.name
        self._can = greeting.agent_capabilities or schema.AgentCapabilities()
        if not (self._can.mcp_capabilities and self._can.mcp_capabilities.http):
            raise MailcrewError(
                f"{self.name} takes no MCP servers over HTTP, so it cannot be given our tools."
            )
        self._lending = Lending()
        if not self._checked:
            # An agent reports a missing login only when a conversation is opened.
            with tempfile.TemporaryDirectory(prefix="mailcrew-", ignore_cleanup_errors=True) as folder:
                await self._release(
                    await self._open(Setup(purpose="plan", cwd=Path(folder), instructions="", model=None))
                )
            self._checked = True

    async def open(self, setup: Setup) -> Session:
        if self.name == "Copilot" and (hooks := next(setup.cwd.glob(".github/hooks/*.json"), None)):
            raise ModelError(
                f"Over ACP, Copilot would run the commands in {hooks} without asking. "
                'Set `llm.provider` to "copilot", which turns them off.'
            )
        if setup.policy:
            await self._match_environment(setup.policy.brief.shell.variables(setup.cwd))
        return await self._open(setup)

    async def _match_environment(self, wanted: Mapping[str, str]) -> None:
        """Give the agent this environment, which its commands inherit. ACP has none per conversation."""
        ours = secrets.environment()
        overrides = {
            name: wanted.get(name) for name in {*ours, *wanted} if wanted.get(name) != ours.get(name)
        } | UNATTENDED
        if overrides != self._overrides:
            self._overrides = overrides
            await self.end()
            await self.start()

    async def _open(self, setup: Setup) -> AcpSession:
        try:
            session = self._sessions.get(setup.resume or "")
            if session and (session.tools, session.setup.cwd) == (setup.tools, setup.cwd):
                session.setup = setup
            else:
                session = await self._begin(setup)
            await self._choose_model(session, setup.model or self.model)
        except RequestError as error:
            raise failure(self.name, f"{error} {error.data or ''}", error.code) from error
        return session

    async def _begin(self, setup: Setup) -> AcpSession:
        assert self._connection and self._lending
        session = AcpSession(self._connection, setup, name=self.name, release=self._release)
        servers: list[Any] = []
        if setup.policy:
            for other in list(self._sessions.values()):
                await self._forget(other)
            servers.append(self._lending.lend(session))
        self._opened += 1
        if setup.resume and self._can.load_session:
            self._sessions[setup.resume] = session
            try:
                loaded = await self._connection.load_session(str(setup.cwd), setup.resume, servers)
            except RequestError as error:
                log.warning("conversation_lost", text=f"{self.name} starts the conversation afresh: {error}")
                del self._sessions[setup.resume]
            else:
                session.id, session.options, session.unsaid = setup.resume, loaded.config_options or (), []
                session.spending.loaded()
                return session
        created = await self._connection.new_session(cwd=str(setup.cwd), mcp_servers=servers)
        session.id, session.options = created.session_id, created.config_options or ()
        self._sessions[session.id] = session
        return session

    async def _choose_model(self, session: AcpSession, model: str | None) -> None:
        assert self._connection
        choice = _model_option(session.options)
        if choice is None:
            if model != self.model:
                log.warning(
                    "model_not_chosen", text=f"{self.name} offers no choice of model, so {model} is not used."
                )
            session.model = self.model or "unknown"
            return
        wanted = model or choice.current_value
        if wanted != (choice.current_value if session.model == "unknown" else session.model):
            try:
                await self._connection.set_config_option(choice.id, session.id, wanted)
            except RequestError as error:
                raise ModelError(f"{self.name} cannot use the model {wanted}: {error}") from error
        session.model = wanted

    async def _release(self, session: AcpSession) -> None:
        """The conversation of a run stays open for its next item."""
        if session.setup.policy is None:
            await self._forget(session)

    async def _forget(self, session: AcpSession) -> None:
        can = self._can.session_capabilities
        if self._sessions.pop(session.id, None) and self._connection and can and can.close is not None:
            await self._connection.close_session(session.id)

    async def end(self) -> None:
        child, process, connection, lending = self._child, self._process, self._connection, self._lending
        self._child = self._process = self._connection = self._lending = None
        self._sessions, self._opened = {}, 0
        if child:
            child.end()
        if process:
            # The process may have been ended before its launcher recorded its id.
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        if connection:
            with suppress(OSError):
                await connection.close()
        if lending:
            await lending.close()

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: object,
    ) -> schema.RequestPermissionResponse:
        session = self._sessions.get(session_id)
        outcome = await session.permit(tool_call, options) if session else schema.DeniedOutcome()
        return schema.RequestPermissionResponse(outcome=outcome)

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if session := self._sessions.get(session_id):
            await session.hear(update)


def _command(endpoint: Endpoint) -> list[str]:
    try:
        command = shlex.split(endpoint.command) if isinstance(endpoint.command, str) else endpoint.command
    except ValueError as error:
        raise MailcrewError(f"`llm.command` cannot be read: {error}. Write it as a list of words.") from error
    if not command:
        raise MailcrewError(
            'The provider acp needs the agent to start. Set `llm.command`, such as ["opencode", "acp"].'
        )
    return command


def _model_option(options: Iterable[object]) -> schema.SessionConfigOptionSelect | None:
    selects = (option for option in options if isinstance(option, schema.SessionConfigOptionSelect))
    return next((option for option in selects if option.category == "model"), None)
