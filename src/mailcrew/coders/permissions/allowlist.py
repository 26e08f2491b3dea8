"""The programs that `permissions.shell: "allowlist"` lets a model run, by base name."""

_PROGRAMS = """
    . [ [[ awk basename bash black c++ cargo case cat cc cd chmod clang clang++ cmake conda corepack cp curl
    cut date df diff dirname dotnet du echo env eslint false file find flake8 for free fuser g++ gcc gh git
    go gradle gradlew grep gtimeout gunzip gzip head hostname id if isort java javac jest kill killall ls
    lsof make mkdir mocha mv mvn mypy ninja node nohup npm npx paste patch pip pip3 pipx pnpm poetry prettier
    printenv ps pwd pylint pytest python python3 readlink realpath rm ruff rustc rustup sed select set sh
    sleep sort source stat svn tail tar tee test timeout top touch tr true tsc tsx uname uniq until unzip uv
    vitest wait wc wget which while whoami xargs yarn yes zip zsh
"""
_BUILTINS = """
    : break builtin command continue declare eval exec exit export getopts jobs let local popd printf pushd
    read readonly return shift shopt time trap type typeset ulimit umask unset
"""
"""These start nothing, or only what `shell.wrappers` finds in their arguments."""

ALLOWED = frozenset((_PROGRAMS + _BUILTINS).split())
