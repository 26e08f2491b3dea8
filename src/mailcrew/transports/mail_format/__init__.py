"""Writes messages as Markdown files, and reads those of mailcrew, the original and people."""

from mailcrew.transports.mail_format.read import parse
from mailcrew.transports.mail_format.write import check_size, file_name, render

__all__ = ["check_size", "file_name", "parse", "render"]
