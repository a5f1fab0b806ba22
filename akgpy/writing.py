"""Writing a user's file, so that a failure leaves what was there."""

import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from akgpy.errors import AkgError


def require_other(path: str, inputs: Iterable[str]) -> None:
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise AkgError(f"{path}: this command reads that file; write to another")


def write_text(path: str, text: str, *, inputs: Iterable[str] = ()) -> None:
    """Never in the place of one of the command's ``inputs``."""
    if os.path.isfile(path):
        require_other(path, inputs)
    with replacing(path) as file:
        file.write(text.encode())


@contextlib.contextmanager
def replacing(path: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """The file appears whole or not at all. It keeps the permissions of one that it replaces."""
    if "\0" in path:
        raise AkgError(f"{path!r}: a path cannot hold a zero byte")
    if os.path.basename(path) in ("", ".", ".."):
        raise AkgError(f"{path}: cannot be written: that names a folder, and not a file")
    target = os.path.realpath(path)
    unfinished = Path(os.path.dirname(target), f".akgpy-{secrets.token_hex(8)}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
            with open(path, "wb") as file:
                yield file
        else:
            with open(unfinished, "xb", opener=functools.partial(os.open, mode=mode)) as file:
                with contextlib.suppress(OSError):  # there is none, or the file system has no permissions
                    shutil.copymode(target, unfinished)
                yield file
            unfinished.replace(target)
    except OSError as error:
        place = "" if str(error.filename or path) in (path, target, str(unfinished)) else f"{error.filename}: "
        raise AkgError(f"{path}: cannot be written: {place}{error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()


def as_path(value: object, function: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise AkgError(f"{function} takes the path of a file, not a {type(value).__name__}")
    return os.fsdecode(value)
