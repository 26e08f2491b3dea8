"""The two ways in which a notification leaves: a webhook and a command."""

from pathlib import Path
from typing import Literal

from mailcrew.records.base import Moment, Record
from mailcrew.records.errors import Refused, Unavailable
from mailcrew.records.event import Standing
from mailcrew.records.stop import Stop
from mailcrew.system import process, secrets
from mailcrew.text import line

_WEBHOOK_S, _COMMAND_MS = 10, 30_000


class Event(Record):
    """What a webhook and a command are told."""

    id: str
    """The same if it is delivered twice."""
    event: Standing | Literal["question", "alert"]
    agent: str
    task: str | None = None
    subject: str
    body: str
    at: Moment


def post(url: str, event: Event) -> None:
    """Raises `Unavailable` if it is worth another try, else `Refused`. Neither names the URL, a secret."""
    import httpx

    # Slack reads <!channel> and <url|label> in text, and these three escapes are all that it undoes.
    text = f"{event.subject}\n\n{event.body}".replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {"text": text, "mrkdwn": False, "unfurl_links": False, "mailcrew": event.model_dump(mode="json")}
    try:
        with httpx.stream(
            "POST", url, json=body, headers={"Idempotency-Key": event.id}, timeout=_WEBHOOK_S
        ) as response:
            status = response.status_code
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        raise Refused("notify.webhook is not an http or https URL.") from None
    except httpx.HTTPError as error:
        raise Unavailable("outage", f"notify.webhook cannot be reached ({type(error).__name__}).") from None
    if status in (408, 429) or status >= 500:
        raise Unavailable("outage", f"notify.webhook answered {status}.")
    if status >= 300:
        raise Refused(f"notify.webhook answered {status}. Check the URL.")


def run(command: str, folder: Path, event: Event, stop: Stop) -> None:
    """The event is in variables and on standard input, never in the script. Raises `Refused`, `Stopped`."""
    fields = event.model_dump(mode="json")
    variables = {f"MAILCREW_{name.upper()}": (text or "").replace("\0", "") for name, text in fields.items()}
    output = process.run(
        ["/bin/sh", "-c", command],
        folder,
        stop,
        timeout_ms=_COMMAND_MS,
        env=secrets.environment() | variables,
        stdin=f"{event.model_dump_json()}\n".encode(),
        limit=2000,
    )
    if not output.ok:
        ending = "timed out" if output.timed_out else f"exited with {output.exit_code}"
        raise Refused(f"notify.command {ending}. {line(output.text)}".strip())
