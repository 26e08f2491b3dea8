"""The routes under `/api`. They take ids, never file paths, and call the same code as the CLI."""

from typing import Annotated

from fastapi import Depends, Request

from mailcrew.web.team import Team


async def _team(request: Request) -> Team:
    team: Team = request.app.state.team
    return team


TheTeam = Annotated[Team, Depends(_team)]
