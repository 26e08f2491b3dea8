"""Errors that have an HTTP status of their own."""

from mailcrew.records.errors import MailcrewError


class NotFound(MailcrewError):
    """A name that is not in the known set."""


class Conflict(MailcrewError):
    """Things are no longer as the request took them to be."""
