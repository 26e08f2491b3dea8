"""What request bodies share."""

from pydantic import ConfigDict

from mailcrew.records.base import Closed


class Body(Closed):
    """Built at once: FastAPI prints a warning on the first use of a body whose build was put off."""

    model_config = ConfigDict(defer_build=False)
