"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from mailcrew.records.errors import MailcrewError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Wrap the import of an extra. If it is missing, the error says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MailcrewError(
            f"This needs the '{extra}' extra ({error.name} is not installed). Run: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Installs from wherever this copy came from, since the bare name may be a stranger's package."""
    import json
    import shlex
    import sys
    from importlib.metadata import distribution
    from urllib.parse import unquote, urlsplit

    origin = json.loads(distribution("mailcrew").read_text("direct_url.json") or "{}")
    url = origin.get("url")
    if vcs := origin.get("vcs_info"):
        # The pip that comes with Python 3.11 wants a host here, and a path after -e.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    requirement = [f"mailcrew[{extra}] @ {url}" if url else f"mailcrew[{extra}]"]
    if origin.get("dir_info", {}).get("editable"):
        requirement = ["-e", f"{unquote(urlsplit(url).path)}[{extra}]"]
    return shlex.join([sys.executable, "-m", "pip", "install", *requirement])
