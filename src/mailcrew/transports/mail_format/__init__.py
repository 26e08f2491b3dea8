"""Messages as files: what we write, and whatever people and the original write."""

from mailcrew.transports.mail_format.read import parse
from mailcrew.transports.mail_format.write import check_size, file_name, render

__all__ = ["check_size", "file_name", "parse", "render"]
