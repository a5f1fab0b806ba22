"""Writing a user's file, so that a failure leaves what was there."""

import contextlib
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from akgpy.errors import AkgError


def require_other(path: str, inputs: Iterable[str]) -> None:
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise AkgError(f"{path}: this command reads that file; write to another")


def write_text(path: str, text: str, *, inputs: Iterable[str] = ()) -> None:
    """The file appears whole or not at all, and never in the place of one of the command's ``inputs``."""
    target = os.path.realpath(path)
    if os.path.isfile(target):
        require_other(path, inputs)
    unfinished = Path(os.path.dirname(target), f".akgpy-{secrets.token_hex(8)}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
            Path(path).write_text(text, encoding="utf-8")
        else:
            unfinished.write_text(text, encoding="utf-8")
            unfinished.replace(target)
    except OSError as error:
        raise AkgError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()
