"""Errors that have an HTTP status of their own."""

from mailcrew.records.errors import MailcrewError


class NotFound(MailcrewError):
    """The request names an agent, file or other thing that the team does not have."""


class Conflict(MailcrewError):
    """The request conflicts with the current state, such as a file that has changed meanwhile."""
