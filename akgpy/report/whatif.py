"""The what-if sweep: one problem, on trees that differ in one quantity."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from akgpy import hwmodels, tiling, words
from akgpy.errors import AkgError
from akgpy.fusion import fuse
from akgpy.hwmodels.structure import name_of, parts
from akgpy.ir.graph import Graph
from akgpy.report.explanation import closed_graph
from akgpy.tiling.limits import DoesNotFitError

FORMAT_VERSION = 1
FACTORS = (0.25, 0.5, 1, 2, 4)

_WRITERS: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(
        ("capacity", "alignment", "width", "bank_width", "scratch_per_block", "scratch_reserved"), words.size
    ),
    **dict.fromkeys(("bandwidth", "port_bandwidth"), functools.partial(words.per_second, what="B")),
    **dict.fromkeys(("latency", "launch"), words.duration),
    "rate": words.per_second,
}


@dataclass(frozen=True, slots=True)
class Row:
    """For a graph, ``bound_by`` and ``tile`` are those of the nest that takes longest."""

    value: float  # in bytes, seconds or per second
    seconds: float | None = None  # predicted; None if nothing fits
    bound_by: str | None = None
    tile: dict[str, int] | None = None
    kernels: int | None = None
    does_not_fit: str | None = None


@dataclass(frozen=True, slots=True)
class Sweep:
    """``str`` gives its table."""

    problem: str
    hardware: str
    quantity: str
    rows: tuple[Row, ...]

    def __str__(self) -> str:
        fitting = [
            (self._value(r.value), words.duration(r.seconds), r.bound_by or "", str(r.kernels), _tile(r))
            if r.seconds is not None
            else (self._value(r.value), "does not fit", "", "", r.does_not_fit or "")
            for r in self.rows
        ]
        table = words.columns([(self.quantity, "predicted", "bound by", "kernels", "tile"), *fitting])
        return "\n".join([words.printable(f"{self.problem} on {self.hardware}"), *table])

    def to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **asdict(self), "rows": [asdict(row) for row in self.rows]}

    def svg(self) -> str:
        """The predicted time over the quantity. Each point is labelled with what binds it."""
        from akgpy.report.charts import Axis, Chart, Point, Series

        values = sorted(row.value for row in self.rows)
        points = [
            Point(row.value, row.seconds, row.bound_by or "", f"{words.duration(row.seconds)}: {_tile(row)}")
            for row in sorted(self.rows, key=lambda row: row.value)
            if row.seconds is not None
        ]
        misfits = ", ".join(self._value(row.value) for row in self.rows if row.seconds is None)
        x = Axis(
            self.quantity + f" (nothing fits {misfits})" * bool(misfits), self._value, values[0] > 0, values
        )
        y = Axis("predicted time", words.duration, log=all(point.y > 0 for point in points))
        line = Series("predicted, with what binds", points, "both")
        return Chart(f"{self.problem} on {self.hardware}", x, y, [line]).svg()

    def _value(self, value: float) -> str:
        return _WRITERS.get(self.quantity.rpartition(".")[2], words.number)(value)


def sweep(
    problem: Graph | str,
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host",
    *,
    vary: str,
    values: Iterable[str | float] | None = None,
    factors: Iterable[float] | None = None,
    threads: int | None = None,
    **options: Any,
) -> Sweep:
    """The predicted time of ``problem`` for each value of the quantity ``vary``, such as ``"l2.capacity"``.

    ``values`` are written as in a hardware file, or are numbers in base units. ``factors`` multiply the tree's
    own value instead, by default from a quarter to four. A graph is fused anew for each value, with ``options``
    as for ``fusion.fuse``; an einsum takes those of ``tiling.query``, such as ``sizes`` and ``dtype``.
    """
    chip = hwmodels.load(hardware)
    if values is not None and factors is not None:
        raise AkgError("give the sweep either values or factors, not both")
    if not isinstance(problem, str) and (unknown := options.keys() - {"constants", "rewrite"}):
        raise AkgError(
            f"a sweep of a graph has no option {min(unknown)!r}; it takes threads, constants and rewrite"
        )
    name = problem if isinstance(problem, str) else closed_graph(problem, "sweep").name
    own = _quantity(chip, vary)
    if values is None:
        settings = _multiples(own, _listed(FACTORS if factors is None else factors, "factors"), vary)
    else:
        settings = _listed(values, "values")
    chips = [hwmodels.changed(chip, {vary: setting}) for setting in settings]
    distinct = {_quantity(changed, vary) or 0: changed for changed in chips}
    rows = (_row(problem, value, changed, threads, options) for value, changed in distinct.items())
    return Sweep(name, chip.name, vary, tuple(rows))


def _row(
    problem: Graph | str, value: float, chip: hwmodels.Hardware, threads: int | None, options: Mapping[str, Any]
) -> Row:
    try:
        if isinstance(problem, str):
            tiles = tiling.query(problem, hardware=chip, threads=threads, **options)
            return Row(value, tiles.seconds, tiles.bound_by, tiles.tile, 1)
        plan = fuse(problem, chip, threads=threads, **options)
    except DoesNotFitError as error:
        return Row(value, does_not_fit=str(error))
    if not plan.groups:
        return Row(value, plan.seconds, kernels=0)
    tiles = max((group.tiles for group in plan.groups), key=lambda tiles: tiles.seconds)
    return Row(value, plan.seconds, tiles.bound_by, tiles.tile, len(plan.groups))


def _tile(row: Row) -> str:
    return "" if row.tile is None else words.box(row.tile)


def _listed(items: object, what: str) -> list[Any]:
    if isinstance(items, str) or not isinstance(items, Iterable) or not (found := list(items)):
        raise AkgError(f"{what}: give a list with at least one entry")
    return found


def _multiples(own: float | None, factors: list[Any], path: str) -> list[float]:
    for factor in factors:
        if not isinstance(factor, Real) or not 0 < float(factor) < 1e30:
            raise AkgError(f"factors: each must be a positive number below 1e30, not {factor!r}")
    if not own:
        raise AkgError(f"{path} is zero or unset in this tree, so factors cannot vary it; give values")
    return [max(1, math.floor(own * k + 0.5)) if isinstance(own, int) else own * k for k in map(float, factors)]


def _quantity(chip: hwmodels.Hardware, path: object) -> float | None:
    """The number at ``path``, or None if the tree leaves it unset."""
    if not isinstance(path, str):
        raise AkgError(f'vary: give the path of a quantity, such as "l2.capacity", not {path!r}')
    tree = chip.model_dump()
    named = {"": tree, "threads": tree["threads"] or {}} | {name_of(part): part for _, part in parts(tree)}
    name, _, field = path.rpartition(".")
    if field not in named.get(name, ()):
        hwmodels.changed(chip, {path: 1})  # raises with a suggestion, unless it would add a whole section
    elif isinstance(value := named[name][field], int | float) or (value is None and name):
        return value
    raise AkgError(
        f'{path} is no quantity of {chip.name}; vary a number, such as "{chip.memory.name}.bandwidth"'
    )
