"""Tells when one more statement changes nothing that decides whether a nest is legal and pays.

A *trait* is a way to write or to read: axes, address and dtype. If statements agree on their axes and on the
addresses of what passes between them, and a nest of them paid, then a reader of theirs that brings no new
trait has the same dependences and saves its traffic likewise. It joins without being priced.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from akgpy.fusion.describing import factors
from akgpy.ir.affine import Iter, affine
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import Statement, substituted


class Likeness(NamedTuple):
    writers: dict[Tensor, Statement]
    traits: frozenset[Hashable]

    def takes(self, statement: Statement) -> bool:
        is_reader = any(read.tensor in self.writers for read in statement.reads)
        own = _traits(statement, self.writers) if is_reader else None
        return own is not None and own <= self.traits


def renumbered(statement: Statement) -> Statement:
    """With no gap between the numbers of its axes, so that a sum along rows has the axes of the rows."""
    return substituted(
        [statement], {a: affine(Iter(k, a.extent)) for k, a in enumerate(sorted(statement.axes))}
    )[0]


def likeness(statements: Sequence[Statement]) -> Likeness | None:
    """None unless the statements make a nest on their axes as they are."""
    axes = max((statement.axes for statement in statements), key=len)
    writers, traits = dict[Tensor, Statement](), set[Hashable]()
    for statement in statements:
        own = _traits(statement, writers)
        if own is None or not statement.axes <= axes:
            return None
        traits |= own
        writers[statement.target] = statement
    return Likeness(writers, frozenset(traits))


def _traits(statement: Statement, writers: Mapping[Tensor, Statement]) -> set[Hashable] | None:
    if statement.scatters or factors(statement) or not all(index.is_linear for index in statement.affines()):
        return None
    traits: set[Hashable] = {(statement.axes, statement.reduced, statement.address, statement.target.dtype)}
    for read in statement.reads:
        writer = writers.get(read.tensor)
        if writer and read.affines[0] != writer.address:
            return None
        traits.add((statement.axes, read.affines, read.dtype, writer.reduced if writer else frozenset()))
    return traits
