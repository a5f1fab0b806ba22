"""The cache's folder: how entries come and go.

An entry is written under another name and renamed, so a reader sees all of it or nothing, and no process waits
for another. Only names of the cache's own form are ever removed, since the folder may hold other things.
"""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from akgpy.errors import AkgError
from akgpy.hwmodels.quantities import byte_count

DEFAULT_LIMIT = 2 << 30

_ENTRY = re.compile(r"(simulator-)?[0-9a-f]{64}-akgpy(\.(json|cubin|so))?")
_UNFINISHED = re.compile(r"unfinished-akgpy-\w{8}")
_ABANDONED_AFTER = 24 * 3600  # seconds
_TALLY = ".akgpy-tally"  # its length counts the blocks written since the last trim
_BLOCK = 4096
_SLACK = 8  # the folder is trimmed whenever this fraction of the limit has been written


class Entry(NamedTuple):
    used: float
    nbytes: int  # in whole blocks
    path: Path


def folder() -> Path:
    chosen = os.environ.get("AKGPY_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("akgpy")


def limit() -> int:
    chosen = os.environ.get("AKGPY_CACHE_LIMIT")
    return byte_count(chosen, "AKGPY_CACHE_LIMIT") if chosen else DEFAULT_LIMIT


@contextlib.contextmanager
def adding(name: str) -> Iterator[Path]:
    """A free path for a file or a folder, which then becomes the entry. Raises OSError if that fails."""
    most, home = limit(), folder()
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(
        prefix="unfinished-akgpy-", dir=home, ignore_cleanup_errors=True
    ) as parent:
        yield (path := Path(parent, "entry"))
        nbytes = _entry(path).nbytes
        if nbytes > most:
            return
        if os.path.lexists(home / name) and (home / name).is_dir() != path.is_dir():
            remove(home / name)
        path.replace(home / name)
    with open(home / _TALLY, "ab") as tally:
        tally.write(bytes(nbytes // _BLOCK))
        tally.flush()
        if tally.tell() * _BLOCK > most // _SLACK:
            tally.truncate(0)
            _trim(most - most // _SLACK)


def mark_used(name: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder() / name)


def remove(path: Path) -> None:
    """Code that is loaded from it goes on running."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def entries(form: re.Pattern[str] = _ENTRY) -> list[Entry]:
    """The one that has gone unused for longest comes first."""
    found = []
    with contextlib.suppress(OSError):
        for name in filter(form.fullmatch, os.listdir(folder())):
            with contextlib.suppress(OSError):  # another process has removed it
                found.append(_entry(folder() / name))
    return sorted(found)


def _entry(path: Path) -> Entry:
    sizes = (x.lstat().st_size for x in (path.iterdir() if path.is_dir() else [path]))
    return Entry(path.lstat().st_mtime, sum(size + -size % _BLOCK for size in sizes), path)


def _trim(most: int) -> None:
    found = entries()
    excess = sum(entry.nbytes for entry in found) - most
    for entry in found:
        if excess > 0:
            remove(entry.path)
            excess -= entry.nbytes
    for entry in entries(_UNFINISHED):
        if entry.used < time.time() - _ABANDONED_AFTER:
            remove(entry.path)


def clear_cache() -> None:
    """Empties the disk cache of compiled programs. Programs in use, in any process, go on working."""
    before = {entry.path for entry in entries()}
    _trim(-1)
    if (left := before & {entry.path for entry in entries()}) and not os.access(folder(), os.W_OK):
        raise AkgError(f"{folder()}: {len(left)} entries of the cache remain, since the folder is read-only")
