"""Files that ship with the package: prompt templates, roles and workflows."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Environment
    from jinja2.bccache import Bucket

_PACKAGE = Path(__file__).parent.parent


def shipped(name: str) -> Path:
    """`roles.json` or `workflows`: inside the wheel, or at the top of a checkout."""
    packaged = _PACKAGE / "shipped" / name
    return packaged if packaged.exists() else _PACKAGE.parent.parent / name


def render(template: str, /, **values: object) -> str:
    """Fill a Jinja template, named by its path in the package. Values are never read as templates."""
    return _environment().get_template(template).render(values).strip()


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined

    class Compiled(FileSystemBytecodeCache):
        """Ignores a cache folder that is read-only. The cache saves a tenth of the start-up time."""

        def dump_bytecode(self, bucket: "Bucket") -> None:
            with suppress(OSError):
                super().dump_bytecode(bucket)

    return Environment(
        bytecode_cache=Compiled(str(_PACKAGE / "__pycache__")),
        loader=FileSystemLoader(_PACKAGE),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
