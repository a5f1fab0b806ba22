"""A saved program's file: a zip archive of ``program.json`` and ``blocks/N``, each under zip's checksum."""

import json
import os
import struct
import zipfile
import zlib
from typing import BinaryIO

import numpy as np

from akgpy.artefacts import codec
from akgpy.artefacts.records import Saved
from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array

FORMAT, FORMAT_VERSION = "akgpy program", 1
MAX_MANIFEST_BYTES = 1 << 29

_MANIFEST = "program.json"
_STEP = 1 << 24  # bytes that are read at a time
_FROM_ZIP = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError, OverflowError)
_FROM_ROWS = (LookupError, TypeError, ValueError, AttributeError)


def write(file: BinaryIO, saved: Saved) -> None:
    """One program always gives the same bytes."""
    encoded = codec.Encoded(saved)
    head = {"format": FORMAT, "version": FORMAT_VERSION}
    manifest = json.dumps(head | {"rows": encoded.rows}, separators=(",", ":")).encode()
    if len(manifest) > MAX_MANIFEST_BYTES:
        raise AkgError(f"a saved program's description may have at most {MAX_MANIFEST_BYTES >> 20} MiB")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        for number, block in enumerate(encoded.blocks):
            with archive.open(zipfile.ZipInfo(f"blocks/{number}"), "w", force_zip64=True) as member:
                member.write(block.data)


def read(path: str) -> Saved:
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                raise AkgError(f"{path}: not a saved program; akgpy.load reads models and composite files")
            return _read(file, path)
    except (OSError, ValueError) as error:
        raise AkgError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None


def _read(file: BinaryIO, path: str) -> Saved:
    def block(number: int) -> Array:
        """Blocks are not compressed, so the file's size bounds each."""
        info = archive.getinfo(f"blocks/{number}")
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > os.fstat(file.fileno()).st_size:
            raise ValueError(f"block {number} is compressed, or larger than the file")
        content = np.empty(info.file_size, np.uint8)
        with archive.open(info) as member:
            for start in range(0, content.size, _STEP):
                content.data[start : start + _STEP] = member.read(_STEP)
        return content

    try:
        with zipfile.ZipFile(file) as archive:
            saved = codec.decoded(_rows(archive, path), block)
        if not isinstance(saved, Saved):
            raise TypeError("its last row is no program")
    except (*_FROM_ZIP, *_FROM_ROWS) as error:
        cause = f"it refers to {error}, which is unknown" if isinstance(error, KeyError) else error
        raise AkgError(f"{path}: the saved program is damaged ({cause}); build it again") from None
    return saved


def _rows(archive: zipfile.ZipFile, path: str) -> list[codec.Row]:
    if _MANIFEST not in archive.namelist():
        raise AkgError(f"{path}: not a saved program, or a damaged one: the archive has no {_MANIFEST}")
    info = archive.getinfo(_MANIFEST)
    if info.file_size > MAX_MANIFEST_BYTES or info.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise ValueError(f"{_MANIFEST} is larger than {MAX_MANIFEST_BYTES >> 20} MiB, or is not deflated")
    with archive.open(info) as member:
        manifest = json.loads(member.read(info.file_size + 1))
    if manifest["format"] != FORMAT:
        raise AkgError(f"{path}: not a saved program")
    if manifest["version"] != FORMAT_VERSION:
        raise AkgError(
            f"{path}: it was saved as version {manifest['version']!r}, and this release reads version "
            f"{FORMAT_VERSION}; upgrade akgpy, or build it again"
        )
    rows: list[codec.Row] = manifest["rows"]
    return rows
