"""Where the audit log is. A2A writes it and git sync commits it, and either runs without the other."""

from pathlib import Path

from mailcrew.records.config.a2a import A2aConfig
from mailcrew.records.config.root import Config


def audit_files(config: Config) -> tuple[Path, Path]:
    """The current file, and the one before it."""
    folder = config.mailbox.repo_path / (config.communication.a2a or A2aConfig()).audit_dir
    return folder / f"{config.agent_id}-audit.jsonl", folder / f"{config.agent_id}-audit.1.jsonl"
