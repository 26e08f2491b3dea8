"""The programs that `permissions.shell: "allowlist"` lets a model run, by base name.

Left out on purpose: programs whose job is to change the machine or another one, such as sudo, apt, docker,
ssh, kubectl and the clouds' and databases' clients.
"""

import re

_PROGRAMS = """
    . [ [[ bash case dash for if select set sh source until while zsh
    env flock gtimeout nice nohup setsid stdbuf timeout xargs

    basename cat cd chmod cp dirname du file find ln ls mkdir mkfifo mktemp mv pwd readlink realpath rm rmdir
    stat tee touch tree truncate
    ack ag awk base64 bc cksum cmp column comm cut diff diff3 dos2unix echo egrep envsubst expand expr fd
    fdfind fgrep fmt fold gawk grep head hexdump iconv join jq md5sum nl od paste patch rev rg sed seq sha1sum
    sha256sum sha512sum shasum shuf sort split strings tac tail tr unexpand uniq unix2dos wc xmllint xxd yq
    bunzip2 bzip2 gunzip gzip tar unxz unzip xz zcat zgrep zip zstd
    arch date df false free fuser getconf hostname id kill killall locale lsof netstat nproc pgrep printenv ps
    sleep ss test top true uname uptime wait whereis which whoami yes
    curl gh git git-lfs hg sqlite3 svn wget

    actionlint bats bazel bazelisk buf cloc codespell ctags hadolint just make markdownlint mise pre-commit
    protoc shellcheck shfmt task yamllint
    alembic bandit black conda coverage django-admin flake8 flask gunicorn hatch isort mkdocs mypy nox pdm pip
    pip-compile pipenv pipx pixi poetry py.test pylint pypy pyright pytest python ruff sphinx-build tox ty uv
    uvicorn uvx virtualenv
    biome bun bunx corepack cypress deno esbuild eslint jest mocha next ng node npm npx nx playwright pnpm
    pnpx prettier rollup stylelint ts-node tsc tsx turbo vite vitest webpack yarn
    dlv go gofmt gofumpt goimports golangci-lint gotestsum govulncheck staticcheck
    cargo cargo-clippy rustc rustdoc rustfmt rustup wasm-pack
    ar autoconf automake autoreconf c++ cc clang clang++ clang-format clang-tidy cmake conan cppcheck ctest
    g++ gcc gcov gdb gfortran gmake lcov ld ldd lldb meson ninja nm objdump pkg-config readelf valgrind zig
    ant clj clojure gradle gradlew groovy jar java javac javap kotlin kotlinc ktlint lein mvn mvnw sbt scala
    scalac scalafmt
    bundle bundler gem rails rake rspec rubocop ruby
    composer pest php php-cs-fixer phpcs phpstan phpunit psalm
    dotnet msbuild pwsh
    dart flutter swift swiftc swiftformat swiftlint xcodebuild xcrun
    elixir erl erlc mix rebar3 cabal ghc hlint stack dune ocaml opam
    R Rscript busted julia lua luacheck luajit luarocks perl prove
"""
_BUILTINS = """
    : break builtin command continue declare eval exec exit export getopts hash jobs let local mapfile popd
    printf pushd read readarray readonly return shift shopt time trap type typeset ulimit umask unset
"""
"""These start nothing, or only what `shell.wrappers` finds in their arguments."""

ALLOWED = frozenset((_PROGRAMS + _BUILTINS).split()) | {"pip3", "python3"}


def without_version(program: str) -> str:
    """`python3.11` counts as `python`, and `gcc-13` as `gcc`."""
    return re.sub(r"(?<=[A-Za-z+])-?\d{1,3}(\.\d{1,3}){0,2}$", "", program)
