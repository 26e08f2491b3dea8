from tests.support.repositories import project
from tests.support.teams import office

__all__ = ["office", "project"]
