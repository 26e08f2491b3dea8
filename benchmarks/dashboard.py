"""Times the dashboard's answers with 10,000 tasks finished in the last day, and its cost while idle."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx
import psutil

from mailcrew.settings.load import load_config
from mailcrew.store.runs import Store

TASKS = 10_000
AGENT = [sys.executable, "-m", "mailcrew"]


def fill(folder: Path) -> None:
    """One task is really run, with the scripted model. Its run, mail and unread report are then copied."""
    config = {"agent": {"hostname": "elm", "role": "developer"}, "mailbox": {"repoPath": "post"}}
    (folder / "config.json").write_text(json.dumps(config | {"llm": {"script": "script.json"}}))
    (folder / "script.json").write_text('{"rules": []}')
    (folder / "post" / "mailbox").mkdir(parents=True)
    for arguments in (["send", "-s", "Task 1", "-b", "Do it."], ["start", "--once"]):
        subprocess.run([*AGENT, *arguments], cwd=folder, check=True, capture_output=True)
    letters = {path: path.read_text() for path in folder.glob("post/mailbox/to_*/*/*.md")}
    with closing(Store(load_config(folder / "config.json").workspace)) as store:
        run = store.run("001")
        assert run.ended_at
        for number in range(2, TASKS + 1):
            run.id, run.subject, run.task.task_id = f"{number:03}", f"Task {number}", f"task-{number}"
            run.origin.key, run.ended_at = f"key-{number}", run.ended_at - timedelta(seconds=5)
            store.folder(run.id).mkdir()
            (store.folder(run.id) / "run.json").write_text(run.model_dump_json())
            for path, text in letters.items():
                path.with_stem(f"{path.stem}-{number}").write_text(text.replace("task-1", run.task.task_id))
        (store.root / "history.db").unlink()
        store.open()
        assert store.history.count() == TASKS


def measure(server: psutil.Process, client: httpx.Client, inbox: Path) -> None:
    def cpu() -> float:
        return sum(server.cpu_times()[:2])

    paths = ("/overview", "/spend", "/tasks?ended=100", "/tasks/task-5000")
    for path, changing in [*((path, False) for path in paths), ("/overview", True)]:
        times = []
        for number in range(31):
            if number == 1:
                used = cpu()
            if changing:
                inbox.touch()  # as a new report does, so the unread ones have to be listed again
            began = time.perf_counter()
            client.get(path).raise_for_status()
            times.append((time.perf_counter() - began) * 1000)
        first, *rest = times
        print(
            f"{path}{' after new mail' * changing}: first {first:.0f} ms, "
            f"then median {statistics.median(rest):.0f} ms, "
            f"worst {max(rest):.0f} ms, {(cpu() - used) / len(rest) * 1000:.0f} ms of CPU each"
        )
    with client.stream("GET", "/events"):
        used = cpu()
        time.sleep(10)
        print(f"idle stream: {(cpu() - used) * 10:.1f}% of a core, {server.memory_info().rss / 2**20:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch))
        with subprocess.Popen(
            [*AGENT, "ui", "--port", "0"], cwd=scratch, stdout=subprocess.PIPE, text=True
        ) as ui:
            try:
                assert ui.stdout
                home, _, token = ui.stdout.readline().split()[1].partition("#token=")
                headers = {"Authorization": f"Bearer {token}"}
                with httpx.Client(
                    base_url=f"{home}api", headers=headers, timeout=60, trust_env=False
                ) as client:
                    client.get("/health")
                    measure(psutil.Process(ui.pid), client, next(Path(scratch).glob("post/*/to_*_manager")))
            finally:
                ui.terminate()
