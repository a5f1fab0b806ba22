"""Slices in isl: how far a subscript reaches from its slice, and the loops over slices."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import islpy as isl

from akgpy.ir.affine import Affine
from akgpy.ir.extents import Open, any_open
from akgpy.poly.notation import Notation


class Sharing(NamedTuple):
    """How cores share the slices, which are numbered row by row over the first coordinates."""

    counts: tuple[int, ...]
    cores: int
    in_turns: bool  # else each core takes one run


@functools.lru_cache(maxsize=4096)
def reach(value: Affine) -> tuple[int, int]:
    """The ends of the image of all iterators and parameters under ``value``."""
    write = Notation()
    equation, axes = f"at = {write(value)}", sorted(value.iters())
    image = isl.Map(f"{{ {write.point(axes)} -> [at] : {write.where(axes, equation)} }}").range()
    return image.dim_min_val(0).to_python(), image.dim_max_val(0).to_python()


def live_counts(counts: Sequence[Sequence[int]]) -> dict[str, Affine]:
    """The parameters of ``slice_loops``: how many slices there are along each open axis."""
    return {f"n{k}": n.live for own in counts for k, n in enumerate(own) if isinstance(n, Open)}


def slice_loops(domains: Sequence[isl.Set], counts: Sequence[Sequence[int]], sharing: Sharing) -> isl.AstNode:
    """The loops of the core ``core``.

    Statement k runs at the points of ``domains[k]`` that lie below the open ones of ``counts[k]``, in order.
    """
    names = [f"p{k}" for k in range(domains[0].dim(isl.dim_type.set))]
    number, total = "0", 1
    # Cores take turns along open axes. These count first, and oddly, so that short ones leave no core out.
    digits = sorted(zip(names, sharing.counts, strict=False), key=lambda digit: not isinstance(digit[1], Open))
    for name, count in ((name, n | 1 if isinstance(n, Open) else n) for name, n in digits):
        number, total = f"{count} * ({number}) + {name}", total * count
    each = -(-total // sharing.cores)
    own = (
        f"({number}) mod {sharing.cores} = core"
        if sharing.in_turns or any_open(sharing.counts)
        else f"0 <= {number} - {each} * core < {each}"
    )
    point = ", ".join(names)
    given = f"[{', '.join(['core', *live_counts(counts)])}]"
    schedule = isl.UnionMap(f"{given} -> {{ }}")
    for k, domain in enumerate(domains):
        inside = " and ".join([own, *(f"p{name[1:]} < {name}" for name in live_counts(counts[k : k + 1]))])
        times = isl.Map(f"{given} -> {{ S{k}[{point}] -> [{', '.join([*names, str(k)])}] : {inside} }}")
        schedule = schedule.union(times.intersect_domain(domain.set_tuple_name(f"S{k}")))
    known = " and ".join([f"0 <= core < {sharing.cores}", *(f"{name} > 0" for name in live_counts(counts))])
    build = isl.AstBuild.from_context(isl.Set(f"{given} -> {{ : {known} }}"))
    if live_counts(counts):  # or each case of the parameters would get a copy of the steps
        times = ", ".join(f"t{k}" for k in range(len(names) + 1))
        build = build.set_options(isl.UnionMap(f"{{ [{times}] -> atomic[d] }}"))
    return build.node_from_schedule_map(schedule)
