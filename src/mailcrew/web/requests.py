"""The base class of request bodies."""

from pydantic import ConfigDict

from mailcrew.records.base import Closed


class Body(Closed):
    """Its validator is built at import, since FastAPI warns about a body whose build was deferred."""

    model_config = ConfigDict(defer_build=False)
