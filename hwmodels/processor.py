"""What the operating system and NumPy can tell about the processor that we run on."""

import math
import os
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Cache:
    size: int
    line: int
    sharers: int  # how many of our cores use one instance


@dataclass(frozen=True)
class Processor:
    """The facts that could be found; the others are None or left out. A core is a hardware thread."""

    cores: int
    source: str = "estimate"
    caches: Mapping[int, Cache] = field(default_factory=dict)  # the data caches, by level
    siblings: int = 1  # how many of our cores share one set of pipes
    clock: float | None = None
    memory: int | None = None


def detect() -> Processor:
    if sys.platform == "darwin":
        listing = subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True, check=False)
        return from_sysctl(listing.stdout, usable_cores())
    return from_sysfs(Path("/"), _allowed_cpus())


def usable_cores() -> int:
    """How many threads this process can keep running, given its affinity and its cgroup's quota."""
    return _within_quota(Path("/"), len(_allowed_cpus()))


def vector_registers() -> tuple[int, int]:
    """The number of vector registers, and the bytes in each."""
    from numpy._core._multiarray_umath import __cpu_features__ as features  # type: ignore[import-not-found]

    if features.get("AVX512_SKX"):
        return 32, 64
    if features.get("AVX"):
        return 16, 32
    return 32 if features.get("ASIMD") else 16, 16


def from_sysfs(root: Path, cpus: Collection[int]) -> Processor:
    """Linux's account, under ``root``, of the first of ``cpus``."""
    cores = _within_quota(root, len(cpus))
    folder = root / f"sys/devices/system/cpu/cpu{min(cpus)}"

    def sharers(listing: Path) -> int:
        """Fewer threads than CPUs, as under a quota, are spread out by the kernel."""
        return max(1, math.ceil(len(_cpu_set(file_text(listing)).intersection(cpus)) * cores / len(cpus)))

    caches = {}
    for index in folder.glob("cache/index*"):
        level, size = _number(index / "level"), _number(index / "size")
        if level and size and file_text(index / "type") != "Instruction":
            line = _number(index / "coherency_line_size") or 64
            caches[level] = Cache(size, line, sharers(index / "shared_cpu_list"))
    # The current frequency would differ from run to run, and with it every cache key.
    kilohertz = _number(folder / "cpufreq/cpuinfo_max_freq")
    kibibytes = file_text(root / "proc/meminfo").partition("MemTotal:")[2].split()[:1]
    return Processor(
        cores,
        "sysfs",
        caches,
        sharers(folder / "topology/thread_siblings_list"),
        kilohertz * 1e3 if kilohertz else None,
        math.ceil(int(kibibytes[0]) / 2**20) * 2**30 if kibibytes else None,  # whole GiB, as installed
    )


def from_sysctl(listing: str, cores: int) -> Processor:
    """The account that ``sysctl hw`` gives on macOS. Of Apple's two kinds of core, it takes the fast one."""
    pairs = (line.partition(": ") for line in listing.splitlines())
    facts = {name.removeprefix("hw."): int(value) for name, _, value in pairs if value.isdigit()}
    facts |= {
        name.removeprefix("perflevel0."): n for name, n in facts.items() if name.startswith("perflevel0.")
    }
    siblings = max(1, facts.get("logicalcpu", 1) // (facts.get("physicalcpu") or 1))
    levels = {
        1: ("l1dcachesize", siblings),
        2: ("l2cachesize", facts.get("cpusperl2", siblings)),
        3: ("l3cachesize", cores),
    }
    caches = {
        level: Cache(facts[name], facts.get("cachelinesize", 64), sharers)
        for level, (name, sharers) in levels.items()
        if facts.get(name)
    }
    return Processor(cores, "sysctl", caches, siblings, facts.get("cpufrequency_max"), facts.get("memsize"))


def _allowed_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def cgroup_folders(root: Path, controller: str) -> Iterator[tuple[Path, int]]:
    """Those of our cgroup and of all above it, each with its version: 1 or 2."""
    for entry in file_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = entry.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for part in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / part, 1 if controllers else 2


def _within_quota(root: Path, cpus: int) -> int:
    """``cpus``, or fewer where a cgroup grants less time."""
    for folder, version in cgroup_folders(root, "cpu"):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
        match " ".join(file_text(folder / file) for file in files).split():
            case [quota, period] if quota.isdigit() and period.isdigit():
                cpus = min(cpus, max(1, int(quota) // int(period)))
    return cpus


def file_text(path: Path) -> str:
    """A file's contents, or nothing: kernels and containers differ in what they show."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _number(path: Path) -> int:
    text = file_text(path)
    digits = text.rstrip("KM")
    return int(digits) * {"K": 2**10, "M": 2**20}.get(text[-1], 1) if digits.isdigit() else 0


def _cpu_set(listing: str) -> set[int]:
    """The numbers in a list such as ``0-3,8``."""
    spans = [[int(end) for end in span.split("-")] for span in listing.split(",") if span]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}
