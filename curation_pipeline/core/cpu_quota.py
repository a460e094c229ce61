"""Reading the CPU quota that a container, a service manager or a job scheduler has put on this process.

Linux keeps it in *control groups* (cgroups), a tree of folders in which each one's limit also binds those below it.
`joblib.cpu_count` reads only the top folder, and importing it loads NumPy, whose threads have to be set up before.
"""

import math
from pathlib import Path, PurePosixPath

# The files that hold the microseconds of CPU time allowed in a period, and that period's length.
_QUOTA_FILES_V1 = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
_QUOTA_FILES_V2 = ["cpu.max"]
_UNLIMITED = ("-1", "max")


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Returns how many cores' worth of time this process may use, rounded up, or None if there is no quota.

    Args:
        root: The folder that holds `proc` and `sys`.
    """
    quotas = []
    for membership in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = membership.split(":", 2)
        if not controllers:  # version 2 has one tree for all controllers
            tree, files = root / "sys/fs/cgroup", _QUOTA_FILES_V2
        elif "cpu" in controllers.split(","):
            tree, files = root / "sys/fs/cgroup/cpu", _QUOTA_FILES_V1
        else:
            continue
        # A container may see its own group at the top of the tree, although `group` is its path on the host.
        relative_group = PurePosixPath(group.lstrip("/"))
        for folder in (relative_group, *relative_group.parents):
            fields = " ".join(_read(tree / folder / file) for file in files).split()
            if len(fields) == 2 and fields[0] not in _UNLIMITED:
                allowed, period = map(int, fields)
                quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    """Returns a file's text, which is empty if the file cannot be read, as on any system but Linux."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
