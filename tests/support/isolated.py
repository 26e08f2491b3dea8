"""Runs tests in a network namespace that has only loopback.

Agent CLIs phone home and mDNS multicasts, so neither may see the real network. The servers that a
test talks to must be inside too, so it is the test itself that is run again in the namespace.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

from tests.support.helpers import ROOT, missing, program

OUTSIDE = "MAILCREW_TEST_OUTER_NETWORK"


def inside():
    return os.environ.get(OUTSIDE, _network()) != _network()


def isolating(*argv):
    """The command that runs `argv` in a new namespace."""
    unshare = [program("unshare"), "--net", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    tried = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    if tried.returncode:
        missing(f"cannot make a network namespace: {tried.stderr.strip()}")
    script = '"$0" link set lo up && exec "$@"'
    return [*unshare, "env", f"{OUTSIDE}={_network()}", "sh", "-c", script, program("ip"), *map(str, argv)]


def run_tests(*arguments):
    """Run pytest in one namespace. For tests that share a costly fixture, such as an agent CLI."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:xdist"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        isolating(*pytest, *arguments), cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    summary = done.stdout.splitlines()[-1]
    if "skipped" in summary:
        missing(done.stdout)


def isolated(test):
    """Decorates a test, directly above its `def`.

    Its fixtures are set up outside as well as inside, so start whatever must be isolated in its body.
    """

    @functools.wraps(test)
    def wrapper(*arguments, **fixtures):
        if inside():
            test(*arguments, **fixtures)
        else:
            run_tests(os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)"))

    return wrapper


def _network():
    return str(Path("/proc/self/ns/net").readlink())
