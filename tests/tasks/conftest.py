from tests.support.teams import office

__all__ = ["office"]
