"""How much more memory this process can take."""

import re
import sys
from pathlib import Path

from akgpy.hwmodels.host import host
from akgpy.hwmodels.processor import cgroup_folders, file_text


def available_memory(root: Path = Path("/")) -> int:
    """The least that the system, our cgroups and our resource limits leave. Cached files count as free."""
    free = _figure(root / "proc/meminfo", "MemAvailable")
    left = [host().memory.capacity if free is None else free]
    for folder, version in cgroup_folders(root, "memory"):
        files = (
            ("memory.limit_in_bytes", "memory.usage_in_bytes")
            if version == 1
            else ("memory.max", "memory.current")
        )
        limit, used = (file_text(folder / name) for name in files)
        if limit.isdigit():
            kinds = (f"{'total_' * (version == 1)}{age}_file" for age in ("active", "inactive"))
            cached = sum(_figure(folder / "memory.stat", kind) or 0 for kind in kinds)
            left.append(int(limit) - max(0, int(used or 0) - cached))
    if sys.platform == "linux":
        import resource

        for kind, name in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                left.append(most - (_figure(root / "proc/self/status", name) or 0))
    return max(0, min(left))


def _figure(path: Path, name: str) -> int | None:
    found = re.search(rf"^{name}:?\s+(\d+)( kB)?$", file_text(path), re.MULTILINE)
    return None if found is None else int(found[1]) * (1024 if found[2] else 1)
