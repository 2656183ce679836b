"""The memory limits that containers, systemd and Slurm set through Linux control groups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_MOUNT_POINT = Path("/sys/fs/cgroup")


def read_available_cgroup_bytes() -> Iterator[int]:
    """Yield the bytes left under each limit on this process, in cgroup v1 or v2."""
    try:
        memberships = _MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if "memory" in controllers.split(","):
            root, limit_file = _MOUNT_POINT / "memory", "memory.limit_in_bytes"
            usage_key = "total_rss"
        elif not controllers:
            root, limit_file, usage_key = _MOUNT_POINT, "memory.max", "anon"
        else:
            continue
        # An ancestor's limit applies too, and a container may mount its own group as the root.
        group_path = Path(group.lstrip("/"))
        for directory in (root / path for path in (group_path, *group_path.parents)):
            with suppress(OSError, ValueError):  # The group is not mounted, or its limit is "max".
                limit = int((directory / limit_file).read_text())
                yield max(0, limit - _read_usage(directory, usage_key))


def _read_usage(directory: Path, key: str) -> int:
    """Anonymous memory only, since the kernel reclaims the page cache."""
    try:
        lines = (directory / "memory.stat").read_text().splitlines()
    except OSError:
        return 0
    return int(dict(line.split() for line in lines).get(key, 0))
