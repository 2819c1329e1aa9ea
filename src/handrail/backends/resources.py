"""The processors and memory that this process may really use, inside a container too."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def usable_threads(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, or the whole CPUs in the tightest quota if that is fewer."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu", root):
        v1_files = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        quota = _numbers(group / "cpu.max") or _numbers(*v1_files)
        if len(quota) == 2 and min(quota) > 0:
            count = min(count, quota[0] // quota[1])
    return max(count, 1)


def memory_limit_bytes(root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().total]
    for group in _control_groups("memory", root):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and those above it, under cgroup v1 and v2. A limit on any of them binds."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        # A container may see its own group mounted as the top, so the top is always tried.
        for mount in {controllers, controllers and controller}:
            yield from (root / "sys/fs/cgroup" / mount / level for level in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):  # No such limit, or "max".
        return []
