"""How many threads the model gets. They wait for each other, so one too many slows all of them."""

import os
from pathlib import Path

import psutil

_SAMPLE_S = 0.2


def threads() -> int:
    """The number of idle cores that we may use, but at least half of all: the load may be brief."""
    busy = psutil.cpu_percent(_SAMPLE_S, percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(busy))
    cores = min(len(ours), psutil.cpu_count(logical=False) or len(ours), *quotas(Path("/")))
    idle = len(ours) - sum(busy[cpu] for cpu in ours if cpu < len(busy)) / 100
    return max(1, cores // 2, min(cores, round(idle)))


def quotas(root: Path) -> list[int]:
    """The whole CPUs allowed by each control group that we are in, such as a container's."""
    top = root / "sys/fs/cgroup"
    limits = [_words(top / "cpu/cpu.cfs_quota_us") + _words(top / "cpu/cpu.cfs_period_us")]
    ours = next((word[4:] for word in _words(root / "proc/self/cgroup") if word.startswith("0::/")), "")
    limits += [_words(top / group / "cpu.max") for group in (Path(ours), *Path(ours).parents)]
    return [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and limit[0].isdecimal()]


def _words(path: Path) -> list[str]:
    return path.read_text().split() if os.access(path, os.R_OK) else []
