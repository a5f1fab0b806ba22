"""From a program to its file."""

import functools
import io
import os

from akgpy import progress, writing
from akgpy.artefacts import archive
from akgpy.artefacts.records import ForShapes, InChunks, InRange, Saved, Whole
from akgpy.chunks.program import ChunkedProgram
from akgpy.chunks.running import Here
from akgpy.errors import AkgError
from akgpy.ranges.dispatch import ByShapes
from akgpy.ranges.restricted import Restricted
from akgpy.runtime.linking import CpuCode
from akgpy.runtime.program import Program


def save_program(program: Program, path: str | os.PathLike[str]) -> None:
    with writing.replacing(writing.as_path(path, "save")) as file:
        archive.write(file, _described(program))


def program_bytes(program: Program) -> bytes:
    archive.write(file := io.BytesIO(), _described(program))
    return file.getvalue()


def _described(program: Program) -> Saved:
    whole = functools.cache(_whole)  # members and chunks share programs

    def member(own: Program) -> Whole | InRange | InChunks:
        if isinstance(own, Restricted):
            return InRange(own._graph, whole(own.whole), tuple(own.extras))
        if not isinstance(own, ChunkedProgram):
            return whole(own)
        if not isinstance(own._site, Here):
            raise AkgError(f"save: {own._graph.name} runs on a client's workers; compile it without client")
        return InChunks(own._graph, own._route, {graph: whole(x) for graph, x in own._programs.items()})

    with progress.shown(program._graph.name):
        if isinstance(program, ByShapes):
            return Saved(ForShapes(program._graph, tuple(map(member, program.members))), program._supplied)
        return Saved(member(program), program._supplied)


def _whole(program: Program) -> Whole:
    own = program._dense
    code, tiles = own.code, tuple(kernel.tiles for kernel in own.kernels)
    sources = tuple(kernel.source for kernel in own.kernels) if isinstance(code, CpuCode) else ()
    return Whole(program._graph, tuple(program._constants), code, own.simulate, own.checks, tiles, sources)
