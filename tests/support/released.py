"""The released mailcrew, taken from git history and run with the packages that are installed now.

It imports charset-normalizer only for text that is not UTF-8, so tests that use it keep to UTF-8.
"""

import subprocess
import sys
from pathlib import Path

COMMIT = "d77da34"
ROOT = Path(__file__).resolve().parents[2]


def unpack(folder):
    """Returns the command that runs it. Raises `LookupError` where the history is missing."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise LookupError(f"The released commit {COMMIT} is not in this checkout: run git fetch --unshallow.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    python = ["env", f"PYTHONPATH={folder}/src", sys.executable]
    found = subprocess.check_output([*python, "-c", "import mailcrew; print(mailcrew.__file__)"], text=True)
    assert found.startswith(str(folder)), found
    return [*python, "-m", "mailcrew"]
