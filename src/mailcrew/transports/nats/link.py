"""The few things that we ask of JetStream, as plain calls for any thread. Each may raise `Unavailable`.

Every read goes to the stream's leader, and every call is harmless when repeated.
"""

import asyncio
import io
import json
import random
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

import structlog
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import JetStreamContext
from nats.js.errors import APIError, NotFoundError, ObjectNotFoundError

from mailcrew.records.config.nats import NatsConfig
from mailcrew.records.errors import Unavailable
from mailcrew.system import clock
from mailcrew.system.loop_thread import LoopThread
from mailcrew.transports.nats import connect
from mailcrew.transports.nats.names import Names, Shelf, digest

log = structlog.get_logger()
T = TypeVar("T")

_NO_MESSAGE, _NOT_DELETED, _WRONG_REVISION = 10037, (10043, 10057), (10071, 10164)
_NO_ROOM = (10002, 10023, 10077)
_ELECTION_S, _TRANSFER_S, _PAUSE_S = 12.0, 60.0, 0.25
# A request is cancelled when another thread gives its connection up.
_FAULTS = (errors.Error, OSError, EOFError, CancelledError)


@dataclass(frozen=True)
class Entry:
    key: str
    """The subject, less its shelf's prefix."""
    revision: int
    data: bytes


class Link:
    def __init__(self, config: NatsConfig, name: str) -> None:
        self.names = Names(config.team)
        self.tended = False
        """Somebody calls `probe`, so the others need not wait for a server that is away."""
        self.outage: tuple[float, str] | None = None
        """Since when, on the monotonic clock, and what is wrong."""
        self.full: dict[Shelf, str] = {}
        self._config, self._name, self._options = config, name, connect.options(config)
        self._servers = random.sample(config.servers, len(config.servers))
        self._thread: LoopThread | None = None
        self._starting = threading.Lock()
        self._client: Client | None = None
        self._furnished = False
        self._turn = asyncio.Lock()
        self._bells: dict[str, Callable[[], None]] = {}
        self._subscribed: dict[str, Subscription] = {}
        self._roll: str | None = None
        self._voice = uuid.uuid4().hex.encode()
        self._namesake_at = float("-inf")

    def close(self) -> None:
        """A later call connects again."""
        self._roll = None
        if thread := self._thread:
            with suppress(TimeoutError):
                thread.run(self._hang_up(), timeout=connect.TIMEOUT_S)
            thread.close()
            self._thread, self._turn = None, asyncio.Lock()

    def probe(self) -> None:
        """Ends the outage if every stream has a leader again."""

        async def ask(jetstream: JetStreamContext) -> None:
            for shelf in (self.names.mail, self.names.claims, self.names.agents):
                await _read(jetstream, shelf, "probe", None)

        self._attempt(ask, 3 * connect.TIMEOUT_S)

    def last(self, shelf: Shelf, key: str) -> Entry | None:
        return self._call(lambda jetstream: _read(jetstream, shelf, key, None))

    def scan(self, shelf: Shelf, pattern: str, after: int = 0) -> Iterator[Entry]:
        """Oldest first. Each is read only when it is asked for."""

        def following(revision: int) -> Entry | None:
            return self._call(lambda jetstream: _read(jetstream, shelf, pattern, revision + 1))

        while entry := following(after):
            after = entry.revision
            yield entry

    def keys(self, shelf: Shelf, pattern: str) -> list[str]:
        subjects = f"{shelf.prefix}.{pattern}"
        info = self._call(lambda jetstream: jetstream.stream_info(shelf.stream, subjects))
        return [subject.removeprefix(f"{shelf.prefix}.") for subject in info.state.subjects or ()]

    def put(self, shelf: Shelf, key: str, data: bytes, *, once: str = "", over: int | None = None) -> bool:
        """False if the key's revision is not `over`. The server drops a repeat of `once` for a while."""
        headers = {"Nats-Msg-Id": once} if once else {}
        if over is not None:
            headers["Nats-Expected-Last-Subject-Sequence"] = str(over)

        async def publish(jetstream: JetStreamContext) -> bool:
            try:
                await jetstream.publish(f"{shelf.prefix}.{key}", data, headers=headers or None)
            except APIError as error:
                if error.err_code in _WRONG_REVISION:
                    return False
                if error.err_code not in _NO_ROOM:
                    raise
                # No outage: reading goes on, and that is what makes room.
                advice = "Raise the server's limit or free some space: mail waits until then."
                self.full[shelf] = f"NATS has no room in {shelf.stream} ({error.description}). {advice}"
                raise Unavailable("outage", self.full[shelf]) from error
            self.full.pop(shelf, None)
            return True

        return self._call(publish)

    def delete(self, shelf: Shelf, entry: Entry) -> None:
        async def remove(jetstream: JetStreamContext) -> None:
            # The client's own call has the server overwrite the message, which rewrites its whole block.
            request = json.dumps({"seq": entry.revision, "no_erase": True}).encode()
            subject = f"$JS.API.STREAM.MSG.DELETE.{shelf.stream}"
            try:
                await jetstream._api_request(subject, request, timeout=connect.TIMEOUT_S)
            except APIError as error:
                if error.err_code not in _NOT_DELETED:  # else somebody was quicker
                    raise

        self._call(remove)

    def upload(self, content: bytes) -> str:
        """Returns the object's name. One that is stored again lives longer."""
        name = digest(content)

        async def store(jetstream: JetStreamContext) -> None:
            objects = await jetstream.object_store(self.names.objects)
            with suppress(ObjectNotFoundError):
                stored = (await objects.get_info(name)).mtime
                if stored and clock.now() - datetime.fromisoformat(stored) < timedelta(days=1):
                    return
            await objects.put(name, content)

        self._call(store, _TRANSFER_S)
        return name

    def download(self, name: str) -> bytes | None:
        async def load(jetstream: JetStreamContext) -> bytes | None:
            objects, content = await jetstream.object_store(self.names.objects), io.BytesIO()
            try:
                await objects.get(name, writeinto=content)  # without `writeinto` it is quadratic
            except ObjectNotFoundError:
                return None
            return content.getvalue()

        return self._call(load, _TRANSFER_S)

    def ring(self, address: str) -> None:
        """Wake one listener. Bells only save time: polling alone is correct."""
        self._loop().submit(self._tune(self.names.bell(address)))

    def listen(self, address: str, heard: Callable[[], None] | None) -> None:
        bell = self.names.bell(address)
        if heard:
            self._bells[bell] = heard
        else:
            self._bells.pop(bell, None)
        self._loop().submit(self._tune())

    def is_running(self, agent: str) -> bool:
        """Whether a daemon answers to this id. Unlike its presence, that ends the moment it dies."""

        async def ask(jetstream: JetStreamContext) -> bool:
            try:
                await jetstream._nc.request(self.names.roll(agent), timeout=connect.TIMEOUT_S)
            except (errors.NoRespondersError, errors.TimeoutError):
                return False
            return True

        return self._call(ask)

    def answer_as(self, agent: str) -> None:
        """Each call also says so aloud, for a namesake that started when neither could hear the other."""
        self._roll = self.names.roll(agent)
        self._loop().submit(self._tune(self._roll))

    def namesake_silent_for(self) -> float:
        return time.monotonic() - self._namesake_at

    def _loop(self) -> LoopThread:
        with self._starting:
            self._thread = self._thread or LoopThread("nats")
            return self._thread

    def _call(self, work: Callable[[JetStreamContext], Awaitable[T]], seconds: float = 5) -> T:
        """A one-off command sits out an election. A daemon has other things to do meanwhile."""
        while True:
            if (outage := self.outage) and self.tended:
                raise Unavailable("outage", outage[1])
            try:
                return self._attempt(work, seconds)
            except Unavailable as fault:
                unreachable = isinstance(fault.__cause__, ConnectionError)
                if self.tended or unreachable or not self.outage or self.away_for() > _ELECTION_S:
                    raise
            time.sleep(_PAUSE_S)

    def away_for(self) -> float:
        return time.monotonic() - outage[0] if (outage := self.outage) else 0.0

    def _attempt(self, work: Callable[[JetStreamContext], Awaitable[T]], seconds: float) -> T:
        try:
            result = self._loop().run(
                self._perform(work), timeout=seconds + connect.TIMEOUT_S * len(self._servers)
            )
        except _FAULTS as fault:
            problem = (
                f"NATS cannot be used: {_reason(fault)}. Check that "
                f"{', '.join(map(connect.shown, self._config.servers))} runs with JetStream (-js), "
                "and the login in communication.nats."
            )
            if isinstance(fault, APIError) and fault.err_code == connect.MAX_BYTES_REQUIRED:
                problem = f"NATS cannot be used. {connect.MAX_BYTES_ADVICE}"
            if not self.outage:
                log.debug("nats_away", text=problem)
            self.outage = time.monotonic() - self.away_for(), problem
            raise Unavailable("outage", problem) from fault
        self.outage = None
        return result

    async def _perform(self, work: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        client = None
        try:
            async with self._turn:
                client = await self._connected()
                jetstream = client.jetstream(timeout=connect.TIMEOUT_S)
                if not self._furnished:
                    await connect.furnish(jetstream, self.names, self._config)
                    self._furnished = True
            return await work(jetstream)
        except _FAULTS as fault:
            self._furnished &= not isinstance(fault, NotFoundError)
            if client is self._client:  # this node may be the one that is cut off from the others
                await self._hang_up()
            raise

    async def _connected(self) -> Client:
        if self._client and self._client.is_connected:
            return self._client
        await self._hang_up()
        reasons = []
        for _ in range(len(self._servers)):
            self._servers.append(server := self._servers.pop(0))
            try:
                self._client = await connect.log_in(server, self._name, self._options, _noted)
            except _FAULTS as fault:
                reasons.append(_reason(fault))
            else:
                await self._subscribe(self._client)
                return self._client
        raise ConnectionError("; ".join(dict.fromkeys(reasons)))

    async def _hang_up(self) -> None:
        client, self._client, self._subscribed = self._client, None, {}
        if client:
            with suppress(*_FAULTS):  # it is broken already
                await asyncio.wait_for(client.close(), 1)

    async def _tune(self, ring: str | None = None) -> None:
        async with self._turn:
            if client := self._client:
                with suppress(*_FAULTS):  # the next connection subscribes afresh
                    await self._subscribe(client)
                    if ring:
                        await client.publish(ring, self._voice)

    async def _subscribe(self, client: Client) -> None:
        async def rung(message: Msg) -> None:
            if heard := self._bells.get(message.subject):
                heard()

        async def called(message: Msg) -> None:
            if message.reply:
                await message.respond(self._voice)
            elif message.data != self._voice:
                self._namesake_at = time.monotonic()

        wanted, subscribed = set(self._bells), self._subscribed
        if self._roll and self._roll not in subscribed:
            subscribed[self._roll] = await client.subscribe(self._roll, cb=called)
        for bell in subscribed.keys() - wanted - {self._roll}:
            await subscribed.pop(bell).unsubscribe()
        for bell in wanted - subscribed.keys():
            subscribed[bell] = await client.subscribe(bell, queue="free", cb=rung)


async def _read(jetstream: JetStreamContext, shelf: Shelf, key: str, start: int | None) -> Entry | None:
    try:
        found = await jetstream.get_msg(shelf.stream, start, f"{shelf.prefix}.{key}", next=bool(start))
    except NotFoundError as error:
        if error.err_code == _NO_MESSAGE:
            return None
        raise
    return Entry((found.subject or "").removeprefix(f"{shelf.prefix}."), found.seq or 0, found.data or b"")


def _reason(fault: Exception) -> str:
    return str(fault).removeprefix("nats: ") or "it does not answer"


async def _noted(error: Exception) -> None:
    log.debug("nats_error", text=f"NATS: {error!r}")
