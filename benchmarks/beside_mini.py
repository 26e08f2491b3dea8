"""mailcrew beside mini-swe-agent on one scripted task: run one command, then finish.

    python -m benchmarks.beside_mini PATH/TO/mini

Install mini-swe-agent in a venv of its own. Both run where loopback is the only network.
"""

import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.speed import COMMAND, new_crew
from tests.support.agents import AGENT
from tests.support.isolated import inside, isolating

TASK = "Append a line to out.txt."
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def mailcrew(crew):
    crew.model.play([{"purpose": "work", "replies": [{"shell": COMMAND}, {"finish": "Appended a line."}]}])
    dev = crew.agent()
    dev.drop(TASK)
    return [*AGENT, "start", "--once"], dev.folder, {}, dev.project


def mini(crew):
    calls = [{"calls": [{"name": "bash", "arguments": {"command": text}}]} for text in (COMMAND, SUBMIT)]
    crew.model.play([{"replies": calls}])
    variables = {
        "OPENAI_API_BASE": crew.model.url,
        "OPENAI_API_KEY": "scripted",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = [sys.argv[1], "--model", "openai/scripted", "--task", TASK, "--yolo", "--exit-immediately"]
    return command, crew.folder, variables, crew.folder


def measure(set_up):
    with new_crew() as crew:
        command, folder, variables, project = set_up(crew)
        variables |= {"PATH": os.environ["PATH"], "HOME": str(crew.folder)}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        began, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=variables, **quiet)
        while process.poll() is None:
            with suppress(OSError, TypeError):  # it has just ended
                peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            time.sleep(0.01)
        took = time.perf_counter() - began
        assert process.returncode == 0 and (project / "out.txt").read_text() == "line\n"
        return (
            took,
            peak * 1024 / 1e6,
            len(crew.model.requests),
            sum(seen.size for seen in crew.model.requests) / 1000,
        )


if __name__ == "__main__":
    if not inside():
        sys.exit(
            subprocess.run(
                isolating(sys.executable, "-m", "benchmarks.beside_mini", *sys.argv[1:])
            ).returncode
        )
    for contender in (mailcrew, mini):
        runs = [measure(contender) for _ in range(6)][1:]  # the first compiles and warms the caches
        seconds, memory, requests, size = map(statistics.median, zip(*runs, strict=True))
        print(f"| {contender.__name__} | {seconds:.2f} s | {memory:.0f} MB | {requests} | {size:.1f} KB |")
