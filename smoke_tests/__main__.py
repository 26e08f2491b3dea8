"""Runs the smoke scenarios: `python -m smoke_tests [NAME...] [--live [-c CONFIG]] [--overlay FILE]`."""

import argparse
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from mailcrew.llm.scripted_server import ScriptedServer
from mailcrew.records.errors import MailcrewError
from mailcrew.records.usage import Usage
from mailcrew.settings.document import Document, valid_or_raise
from mailcrew.settings.load import load_config
from smoke_tests import harness, scenario

_LIVE_TIMEOUT_S = 1800
_FROM_THE_USER = {"llm", "copilot", "quota", "sandbox"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m smoke_tests", description="Run the smoke scenarios.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(scenario.names())}")
    parser.add_argument("--live", action="store_true", help="use your configured model, which costs tokens")
    parser.add_argument("-c", "--config", type=Path, default=Path("config.json"), help="for --live")
    parser.add_argument("--overlay", type=Path, help="JSON to merge over every agent's config")
    options = parser.parse_args()
    if unknown := set(options.names) - set(scenario.names()):
        parser.error(f"there is no scenario {min(unknown)!r}; choose from {', '.join(scenario.names())}")

    overlay = {}
    if options.live:
        overlay = load_config(options.config).model_dump(
            mode="json", include=_FROM_THE_USER, exclude_unset=True
        )
    if options.overlay:
        document = Document(options.overlay)
        overlay = harness.merged(overlay, valid_or_raise(document.data, document))
    results = []
    for name in options.names or scenario.names():
        chosen = scenario.load(name)
        if options.live and chosen.scripted_only:
            print(f"skip  {name:<18} it needs the scripted model")
        else:
            results.append(_run(name, chosen, overlay, live=options.live))
    passed, usage = sum(not result.faults for result in results), sum((r.usage for r in results), Usage())
    model = "the configured model" if options.live else "the scripted model"
    print(
        f"{passed} of {len(results)} passed ({passed / max(len(results), 1):.0%}) on {model}: {_spent(usage)}"
    )
    return int(passed < len(results))


def _run(name: str, chosen: scenario.Scenario, overlay: harness.Overlay, *, live: bool) -> harness.Result:
    root = Path(tempfile.mkdtemp(prefix=f"smoke-{name}-")).resolve()
    with nullcontext() if live else ScriptedServer() as model:
        result = harness.run(chosen, root, model, overlay, timeout=_LIVE_TIMEOUT_S if live else 240)
    print(f"{'FAIL' if result.faults else 'pass'}  {name:<18} {_spent(result.usage)}", flush=True)
    if result.faults:
        print(*result.faults, f"Its files are kept in {root}; begin with team.log.", sep="\n")
    else:
        shutil.rmtree(root)
    return result


def _spent(usage: Usage) -> str:
    return f"{usage.requests:,} requests, {usage.tokens:,} tokens, cost {usage.cost}"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MailcrewError as error:
        sys.exit(f"Error: {error}")
