"""`agent ui`."""

from functools import partial
from typing import Annotated

import typer

from mailcrew.cli.options import DEFAULT_CONFIG, ConfigOption, say
from mailcrew.system import logs
from mailcrew.system.extras import needing


def ui(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, envvar="API_PORT", help="0 lets the system choose.")
    ] = 3001,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Set up, watch and steer a team in a browser."""
    with needing("ui"):
        from mailcrew.web.server import serve

    logs.configure(None, console=False)
    serve(config, host, port, partial(say, flush=True))
