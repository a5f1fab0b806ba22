"""Kernel files as commands read them, with their open extents."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import click

import akgpy
from akgpy.errors import AkgError

#: By position or by name.
Extents = tuple[int, ...] | Mapping[str, int]


def _extents(_context: click.Context, _option: click.Parameter, words: str | None) -> Extents:
    parts = [word.rpartition("=") for word in words.split(",")] if words else []
    try:
        numbers = tuple(int(number) for _, _, number in parts)
    except ValueError:
        numbers = (0,)
    named = {name.strip(): n for (name, sign, _), n in zip(parts, numbers, strict=False) if sign}
    if min(numbers, default=1) < 1 or len(named) not in (0, len(parts)):
        raise click.BadParameter(
            "give positive whole numbers with commas between them, such as 64 or 8,128, "
            "or each with a name of its own, such as batch=8,length=128"
        )
    return named or numbers


extents_option = click.option(
    "--extents",
    callback=_extents,
    metavar="[NAME=]N,...",
    help="Values for the inputs' open extents: one for all, one for each in order, or an ONNX model's by name.",
)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="Use N threads, not all cores."
)
memory_limit_option = click.option(
    "--memory-limit", metavar="SIZE", help="Bound the temporaries, as in '100 MiB'."
)
database_option = click.option("--database", metavar="FILE", help="Use the plans that akgpy tune has found.")
rewrite_option = click.option(
    "--rewrite",
    type=click.Choice(["none", "basic", "search"]),
    default="basic",
    show_default=True,
    help="How far to look for a cheaper formula.",
)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Makes each error inside start with ``path``."""
    try:
        yield
    except AkgError as error:
        raise AkgError(str(error) if str(error).startswith(path) else f"{path}: {error}") from None


def kernel_graph(path: str, extents: Extents) -> akgpy.Graph:
    """The file's graph. Without ``extents``, open ones take the values of its example."""
    with naming(path):
        graph = akgpy.load(path, extents=extents if isinstance(extents, Mapping) else None)
        if isinstance(graph, akgpy.Graph):
            return graph
        if not extents or isinstance(extents, Mapping):
            return graph.example
        count = sum(shape.count(None) for shape in graph.shapes)
        if len(extents) not in (1, count):
            raise AkgError(
                f"its inputs have {count} open extents; give --extents one number for all, or {count}"
            )
        given = iter([*extents] * count)
        return graph.bind([tuple(next(given) if n is None else n for n in shape) for shape in graph.shapes])
