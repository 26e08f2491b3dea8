"""The one definition of a valid config, for `agent start`, reloads and `validate-config`."""

from pathlib import Path

from mailcrew.records.finding import Finding
from mailcrew.records.settings import Settings
from mailcrew.settings.config import read_config
from mailcrew.settings.document import findings_of, has_errors
from mailcrew.settings.load import Files, open_config


def check_config(path: Path) -> tuple[Settings | None, list[Finding]]:
    """All findings, and the settings unless one of them is an error."""
    return check_config_text(None, path)


def check_config_text(text: str | None, path: Path) -> tuple[Settings | None, list[Finding]]:
    """As if `text` were saved at `path`."""
    document = open_config(path, text)
    config = read_config(document)
    if config is None:
        return None, findings_of(document)
    files = Files(document, config)
    findings = findings_of(*files.documents)
    return None if has_errors(findings) else files.settings(), findings
