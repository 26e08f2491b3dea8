"""Git LFS in a test's repository."""

from tests.support.helpers import git, program


def use_lfs(folder):
    """For `*.bin`, by the repository's own config."""
    program("git-lfs")
    git(folder, "lfs", "install", "--local", "--skip-repo")
    (folder / ".gitattributes").write_text("*.bin filter=lfs -text\n")
