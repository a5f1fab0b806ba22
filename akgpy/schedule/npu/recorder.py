"""Collects a core's steps, and gives its buffers their addresses."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from akgpy.errors import CompilerBugError
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.schedule.npu.instructions import Buffer, Let, Loop, Step
from akgpy.tiling.problem import round_up
from akgpy.tiling.staging import Store

_FIRST_VARIABLE = 1000  # above the numbers of a nest's axes


class Recorder:
    def __init__(self, stores: Mapping[str, Store], copies: int) -> None:
        self.stores, self.copies = stores, copies
        self.names: dict[Iter, str] = {}
        self.taken: Counter[tuple[str, int]] = Counter()  # bytes, by memory and side
        self._bodies: list[list[Step]] = [[]]
        self._turns: list[Iter | None] = []  # of the open loops
        self._used: Counter[str] = Counter()

    @property
    def steps(self) -> list[Step]:
        return self._bodies[0]

    def emit(self, step: Step) -> None:
        self._bodies[-1].append(step)

    @contextmanager
    def before_loops(self) -> Iterator[None]:
        """What is recorded here runs once, ahead of the loops that are open."""
        held = self._bodies, self._turns
        self._bodies, self._turns = self._bodies[:1], []
        yield
        self._bodies, self._turns = held

    def _name(self, wanted: str) -> str:
        self._used[wanted] += 1
        return wanted if self._used[wanted] == 1 else f"{wanted}_{self._used[wanted]}"

    def variable(self, name: str, extent: int) -> Iter:
        variable = Iter(_FIRST_VARIABLE + len(self.names), extent)
        self.names[variable] = self._name(name)
        return variable

    def let(self, name: str, least_of: Sequence[Affine]) -> Affine:
        """The least of some numbers, none of which is negative where it is used."""
        most = min(value.bounds()[1] for value in least_of)
        needed = [value for value in least_of if value.bounds()[0] < most]
        if not needed:
            return affine(most)
        needed += [affine(most)] * all(value.bounds()[1] > most for value in needed)
        self.emit(Let(variable := self.variable(name, most + 1), tuple(needed)))
        return affine(variable)

    def define(self, name: str, value: Affine, extent: int) -> Affine:
        """A number that lies in ``range(extent)``."""
        if extent == 1:
            return Affine()
        if any(value == affine(variable) and variable.extent == extent for variable in self.names):
            return value
        self.emit(Let(variable := self.variable(name, extent), (value,)))
        return affine(variable)

    @contextmanager
    def loop(self, name: str, trips: Affine) -> Iterator[Affine]:
        """One trip needs no loop."""
        least, most = trips.bounds()
        if least == most == 1:
            yield Affine()
            return
        variable = self.variable(name, most)
        self._bodies.append([])
        self._turns.append(None)
        yield affine(variable)
        loop = Loop(variable, trips, tuple(self._bodies.pop()), self._turns.pop())
        self.emit(loop)

    def turn(self) -> Iter | None:
        """That of the innermost open loop, if buffers have several copies."""
        if self.copies == 1 or not self._turns:
            return None
        self._turns[-1] = self._turns[-1] or self.variable("turn", self.copies)
        return self._turns[-1]

    def buffer(self, name: str, memory: str, nbytes: int, *, rotates: bool, side: int = 0) -> Buffer:
        store, start = self.stores[memory], self.taken[memory, side]
        size = round_up(nbytes, store.alignment)
        buffer = Buffer(self._name(name), memory, start, size, self.turn() if rotates else None, side)
        self.taken[memory, side] += size * buffer.copies
        if self.taken[memory, side] > store.capacity:
            raise CompilerBugError(f"a planned tile does not fit {memory}, at the buffer {buffer.name}")
        return buffer
