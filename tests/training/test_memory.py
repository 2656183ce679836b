"""The memory check under cgroup limits and with several workers."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import dglke_sub as ks
from dglke_sub.runtime.process_group import DistributedContext
from dglke_sub.training.memory import check_memory, estimate_required_bytes

SETTINGS = ks.Settings(device="cpu")


@pytest.fixture
def use_system_files(monkeypatch):
    """Replace the content of /proc/self/cgroup and /sys/fs/cgroup."""
    read_text = Path.read_text

    def set_system_files(files):
        def read_system_file(path, *arguments, **keywords):
            if "cgroup" not in path.parts:
                return read_text(path, *arguments, **keywords)
            if str(path) not in files:
                raise FileNotFoundError(path)
            return files[str(path)]

        monkeypatch.setattr(Path, "read_text", read_system_file)

    return set_system_files


@pytest.mark.parametrize(
    ("membership", "limit_file", "usage_key"),
    [
        ("4:memory:/docker/1\n0::/", "memory/memory.limit_in_bytes", "total_rss"),
        ("4:cpu,memory:/slurm/job", "memory/slurm/job/memory.limit_in_bytes", "total_rss"),
        ("0::/user.slice/job", "user.slice/memory.max", "anon"),
        ("0::/", "memory.max", "anon"),
    ],
)
def test_memory_check_uses_cgroup_limits(
    synthetic_kg, use_system_files, membership, limit_file, usage_key
):
    limit_path = Path("/sys/fs/cgroup", limit_file)
    files = {
        "/proc/self/cgroup": membership,
        "/sys/fs/cgroup/user.slice/job/memory.max": "max\n",
        str(
            limit_path
        ): f"{estimate_required_bytes(synthetic_kg, SETTINGS, DistributedContext()) + 100}\n",
    }
    use_system_files(files)
    files[str(limit_path.with_name("memory.stat"))] = f"file 5000\n{usage_key} 100\n"
    check_memory(synthetic_kg, SETTINGS, DistributedContext())
    files[str(limit_path.with_name("memory.stat"))] = f"file 5000\n{usage_key} 101\n"
    with pytest.raises(ks.InputError, match="of memory"):
        check_memory(synthetic_kg, SETTINGS, DistributedContext())


def test_memory_check_divides_among_local_workers(synthetic_kg, monkeypatch):
    context = DistributedContext(0, 4)
    memory = SimpleNamespace(available=3 * estimate_required_bytes(synthetic_kg, SETTINGS, context))
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    check_memory(synthetic_kg, SETTINGS, context)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with pytest.raises(ks.InputError, match="each of this machine's 4 workers"):
        check_memory(synthetic_kg, SETTINGS, context)
