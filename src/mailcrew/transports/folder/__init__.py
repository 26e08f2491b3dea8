"""Mail as files in a shared folder, on one disk or carried by git."""

from mailcrew.transports.folder.transport import FolderTransport

__all__ = ["FolderTransport"]
