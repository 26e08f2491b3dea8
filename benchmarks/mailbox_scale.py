"""Times pickup, fetch and ack in a folder mailbox with 10,000 tasks queued and 100,000 archived."""

import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil

from mailcrew.records.config.root import Config
from mailcrew.transports.folder import FolderTransport


def measure(folder: Path) -> None:
    home = folder / "mailbox" / "to_elm_developer"
    for box, count in (("normal", 10_000), ("archive", 100_000)):
        (home / box).mkdir(parents=True)
        for number in range(count):
            (home / box / f"{box}{number}.md").write_text(f"Subject: Task {number}\n\n{'Go on. ' * 100}")
    agent = {"hostname": "elm", "role": "developer"}
    settings = {"agent": agent, "mailbox": {"repoPath": folder}, "workspace": {"path": folder / "workspace"}}
    mail, woken, me = FolderTransport(Config.model_validate(settings)), threading.Event(), psutil.Process()
    memory, began = me.memory_info().rss, time.perf_counter()
    mail.start(woken.set)
    mail.fetch(free=True)
    print(f"start: {time.perf_counter() - began:.2f} s, {(me.memory_info().rss - memory) / 2**20:.0f} MB")
    times: dict[str, list[float]] = {"pickup after a rename": [], "fetch": [], "ack": []}
    for _ in range(100):
        (folder / "new.md").write_text("Priority: HIGH\n\nNow.")
        marks = [time.perf_counter()]
        (folder / "new.md").rename(home / "new.md")
        while True:
            woken.wait()
            woken.clear()
            if (first := mail.fetch(free=True)[0]).message.priority == "HIGH":
                break
        marks.append(time.perf_counter())
        mail.fetch(free=True)
        marks.append(time.perf_counter())
        mail.ack(first)
        marks.append(time.perf_counter())
        for step, taken in enumerate(times.values()):
            taken.append((marks[step + 1] - marks[step]) * 1000)
    for name, taken in times.items():
        print(f"{name}: median {statistics.median(taken):.2f} ms, worst {max(taken):.1f} ms")
    began = time.process_time()
    time.sleep(5)
    print(f"CPU in 5 idle seconds: {(time.process_time() - began) * 1000:.1f} ms")
    mail.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
