"""Two changes to a CPU's graph that only decide where elements lie. Each comes with the layouts it needs."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from akgpy.fusion.layouts import Layout, with_innermost
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.expr import Expr, Read
from akgpy.ir.graph import Compute, Graph, Tensor, row_major
from akgpy.rewrite.mapping import redefined, rewritten, through_views
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import LONGEST_SHUFFLED_STRIDE


def with_results_in_place(graph: Graph, given: Mapping[int, Layout]) -> tuple[Graph, dict[int, Layout]]:
    """A result that only rearranges a tensor with other readers gives that tensor its memory, which saves
    writing both. Layouts go by the positions of the arguments.
    """
    results = [*graph.outputs, *(new for _, new in graph.updates), *(c.witness for c in graph.checks)]
    readers = Counter([*results, *(operand for tensor in graph.tensors for operand in tensor.operands)])
    outputs, layouts, taken = list(graph.outputs), dict(given), set(results)
    for k, result in enumerate(graph.outputs):
        chain, position = list(_viewed(result)), len(graph.inputs) + k
        if not chain or position in given or all(readers[read.tensor] == 1 for read in chain):
            continue
        source = chain[-1].tensor
        is_free = isinstance(source.definition, Compute) and source not in taken
        if is_free and (strides := _strides_in(result, chain[-1])):
            outputs[k], layouts[position] = source, Layout(strides)
            taken.add(source)
    return replace(graph, outputs=tuple(outputs)), layouts


def _viewed(tensor: Tensor) -> Iterator[Read]:
    """The reads through which a view gets its elements from ever earlier tensors of its size."""
    size, index = tensor.size, tuple(map(affine, tensor.axes))
    while size > 1 and isinstance(how := tensor.definition, Compute) and how.reducer is None:
        (read,) = how.values
        if not isinstance(read, Read) or read.operands or read.tensor.size != size:
            return
        (read,) = walk.substitute([read], dict(zip(tensor.axes, index, strict=True)))
        assert isinstance(read, Read)
        yield read
        tensor, index = read.tensor, read.affines


def _strides_in(result: Tensor, read: Read) -> tuple[int, ...] | None:
    """Those with which the source's elements lie where the dense result has them."""
    dense = row_major(result.shape)
    address = dot(map(affine, result.axes), dense)
    moved = tuple(min((dense[axis.number] for axis in at.iters()), default=1) for at in read.affines)
    return next((s for s in (row_major(read.tensor.shape), moved) if dot(read.affines, s) == address), None)


def with_turned_factors(
    graph: Graph, constants: Collection[Tensor], given: Mapping[Tensor, Layout], machine: Machine
) -> tuple[Graph, dict[Tensor, Layout]]:
    """A factor whose long axes all have gaps, as a convolution's weights do, could only be packed one element
    at a time. So a large one is first copied with an axis of the result innermost: there the short axes
    join a long one, and whole blocks are transposed in registers.

    Likewise, an input whose rows have gaps is copied if a loop gathers each of them several times.
    """
    copies: dict[tuple[Tensor, int], Tensor] = {}
    candidates = {t for t in graph.inputs if t not in constants and t.nbytes > machine.levels[-1].capacity}

    def turned(tensor: Tensor) -> Tensor:
        is_reduction = isinstance(tensor.definition, Compute) and len(tensor.domain) > tensor.ndim
        if (not is_reduction or len(tensor.operands) < 2) and not (given and tensor.has_loop):
            return tensor

        def copied(node: Expr, *_: tuple[Expr, ...] | tuple[Affine, ...]) -> Expr | None:
            read = through_views([node])[0] if isinstance(node, Read) else None
            if not isinstance(read, Read) or (source := read.tensor) not in candidates:
                return None
            strides = given[source].strides if source in given else row_major(source.shape)
            if read.counters:
                axis = _axis_to_gather(read, strides)
            else:
                axis = _axis_to_turn(read, strides, tensor.axes, machine.lanes(max(4, source.dtype.itemsize)))
            if axis is None:
                return None
            element = expr.read(source, tuple(map(affine, source.axes)))
            copy = copies.setdefault((source, axis), replace(source, definition=Compute((element,))))
            return expr.read(copy, read.affines)

        return redefined(tensor, walk.transform(tensor.expressions, copied), {})

    changed = rewritten(graph, turned) if candidates else graph
    return changed, {copy: with_innermost(copy, [axis]) for (_, axis), copy in copies.items()}


def _axis_to_gather(read: Read, strides: tuple[int, ...]) -> int | None:
    uses = walk.trips(read) * math.prod(axis.extent for axis in read.iters) / read.tensor.size
    last = read.tensor.ndim - 1
    has_gaps = read.affines[last].is_linear and bool(read.affines[last].terms) and abs(strides[last]) > 1
    return last if walk.is_gathered(read) and has_gaps and uses >= 2 else None


def _axis_to_turn(read: Read, strides: tuple[int, ...], kept: Collection[Iter], lanes: int) -> int | None:
    address = dot(read.affines, strides)
    long = [axis for axis in address.iters() if axis.extent >= lanes]
    is_reused = any(axis.extent > 1 and axis not in read.iters for axis in kept)
    overlaps = math.prod(axis.extent for axis in address.iters()) > read.tensor.size
    if not is_reused or overlaps or not address.is_linear:
        return None
    if any(abs(address.coefficient(axis)) <= LONGEST_SHUFFLED_STRIDE for axis in long):
        return None
    moved = (k for k, at in enumerate(read.affines) for a in long if a in kept and at.coefficient(a) == 1)
    return max(moved, default=None)
