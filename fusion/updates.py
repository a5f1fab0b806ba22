"""Orders in-place updates after everything that needs the old values."""

from collections import defaultdict

import networkx as nx

from akgpy.fusion.inlining import Inlined, Update
from akgpy.fusion.nests import Nest
from akgpy.fusion.order import Order
from akgpy.fusion.slices import Part
from akgpy.ir import walk
from akgpy.ir.graph import Tensor
from akgpy.poly import model


def order_updates(program: Inlined, nests: "nx.DiGraph[Part]") -> set[int]:
    """Add the edges that make updates safe. Returns the updates that cannot be made in place."""
    if not program.updates:
        return set()
    readers: dict[Tensor, list[Part]] = defaultdict(list)
    writers: dict[Tensor, list[Part]] = defaultdict(list)
    for nest in nests:
        for tensor in nest.sources:
            readers[tensor].append(nest)
        for tensor in nest.targets:
            writers[tensor].append(nest)
    checks = [nest for witness in program.witnesses for nest in writers[witness]]

    unsafe, order = set(), Order(nests)
    for update in program.updates:
        own = writers[update.new]
        edges = [
            (first, writer) for first in readers[update.old] + checks for writer in own if first is not writer
        ]
        if all(_overwrites_last(nest, update) for nest in own) and not any(
            order.leads(writer, first) for first, writer in edges
        ):
            for edge in edges:
                order.require(*edge)
        else:
            unsafe.add(update.number)
    return unsafe


def _overwrites_last(nest: Part, update: Update) -> bool:
    """Whether the nest reads each old element only at the point that overwrites it, and no later."""
    assert isinstance(nest, Nest), "slices write no input"
    at, writer = next(
        (k, s) for k, sweep in enumerate(nest.all_sweeps) for s in sweep.statements if s.target is update.new
    )
    for k, sweep in enumerate(nest.all_sweeps):
        for read in walk.reads(sweep.expressions):
            if read.tensor is update.old:
                still = model.dependence(sweep.axes, read.affines[0], writer.axes, writer.address).still
                if k > at or writer.reducer or writer.scatters or not sweep.axes == writer.axes == still:
                    return False
    return True
