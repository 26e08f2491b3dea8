"""The routes under `/api`. Each names things from known sets, and leaves the work to the CLI's code."""

from typing import Annotated

from fastapi import Depends, Request

from mailcrew.web.team import Team


async def _team(request: Request) -> Team:
    team: Team = request.app.state.team
    return team


TheTeam = Annotated[Team, Depends(_team)]
