"""What all parts of one nest's code share: its recorder, its buffers, and copies along routes."""

import itertools
from collections.abc import Sequence

from akgpy.errors import AkgError
from akgpy.fusion.nests import Nest
from akgpy.fusion.piped.operations import Transfer
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import DType
from akgpy.ir.graph import Tensor
from akgpy.schedule.npu.frames import Frame
from akgpy.schedule.npu.instructions import Buffer, Copy, Pipe, Window
from akgpy.schedule.npu.recorder import Recorder
from akgpy.schedule.npu.windows import Held, footprint, over_footprint, pitches
from akgpy.tiling.footprints import Operand
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping


class Core:
    def __init__(self, nest: Nest, machine: Machine) -> None:
        self.nest, self.mapping = nest, Mapping(nest.problem, machine)
        assert nest.program is not None
        assert nest.tiles.piping is not None
        assert self.mapping.routes is not None
        self.program, self.piping, self.routes = nest.program, nest.tiles.piping, self.mapping.routes
        self.rec = Recorder(self.routes.stores, self.piping.buffers)
        self.tensors: dict[Tensor, Buffer] = {}

    def pipe(self, start: str, end: str, side: int = 0) -> Pipe:
        if (start, end) not in self.routes.paths:
            raise AkgError(
                f"this hardware has no way from {start} to {end}; add a link, or let the memories between "
                "them hold results"
            )
        return Pipe(f"{start}>{end}", side)

    def in_main(self, tensor: Tensor) -> Buffer:
        if tensor not in self.tensors:
            name = self.nest.names.get(tensor, f"partial{len(self.tensors)}")
            self.tensors[tensor] = Buffer(
                name, self.routes.main, 0, tensor.nbytes, tensor=tensor, is_reused=False
            )
        return self.tensors[tensor]

    def held(self, layout: Operand, dtype: DType, memory: str, frame: Frame, side: int = 0) -> Held:
        """A new buffer, with as many copies as the plan says."""
        steps, nbytes = pitches(layout, frame.most, self.routes.stores[memory].alignment)
        name = f"{layout.names[0] or 'sums'}_{'out' if layout.written else 'in'}"
        return Held(self.rec.buffer(name, memory, nbytes, rotates=True, side=side), dtype, layout, steps, frame)

    def relay(self, held: Held, route: Sequence[str], side: int = 0) -> Held:
        """Copies a tile on through the scratchpads that follow its own in ``route``."""
        for start, end in itertools.pairwise(route):
            source, held = held, self.held(held.layout, held.dtype, end, held.frame, side)
            shape = footprint(held.layout, held.frame)
            self.rec.emit(Copy(self.pipe(start, end, side), shape, held.whole(), source.whole()))
        return held

    def in_tensor(self, transfer: Transfer, frame: Frame) -> Window:
        at = over_footprint(transfer.address, transfer.value.layout, frame, self.nest.axes)
        assert at is not None
        return Window(self.in_main(transfer.tensor), transfer.value.dtype, *at)

    def load(
        self, transfer: Transfer, frame: Frame, route: Sequence[str], side: int = 0, index: Held | None = None
    ) -> Held:
        """A tile that is the same all through the nest is loaded once."""
        layout, extents = transfer.value.layout, self.nest.problem.extents
        if index is None and frame.most != extents and all(frame.most[a] == extents[a] for a in layout.axes):
            with self.rec.before_loops():
                return self.load(transfer, Frame.whole(extents), route, side)
        held = self.held(layout, transfer.value.dtype, route[1], frame, side)
        pipe, shape, at = (
            self.pipe(route[0], route[1], side),
            footprint(layout, frame),
            _over_dimensions(index, layout),
        )
        for piece in (transfer, *transfer.others):
            ramps = (over_footprint(bound, layout, frame, self.nest.axes) for bound in piece.bounds)
            source, bounds = self.in_tensor(piece, frame), tuple(ramp for ramp in ramps if ramp is not None)
            self.rec.emit(
                Copy(pipe, shape, held.whole(), source, bounds, index=at, keeps=piece is not transfer)
            )
        return self.relay(held, route[1:], side)

    def store(self, transfer: Transfer, held: Held, side: int = 0, index: Held | None = None) -> None:
        *route, main = self.routes.outward
        held = self.relay(held, route, side)
        self.rec.emit(
            Copy(
                self.pipe(route[-1], main, side),
                footprint(held.layout, held.frame),
                self.in_tensor(transfer, held.frame),
                held.whole(),
                index=_over_dimensions(index, held.layout),
                combiner=transfer.combiner,
                is_ordered=transfer.is_ordered,
            )
        )

    def linear(self, tensor: Tensor, address: Affine, frame: Frame, axes: Sequence[int]) -> Window:
        """A tensor over some of the nest's axes, or over variables too."""
        strides = tuple(address.coefficient(self.nest.axes[axis]) for axis in axes)
        return Window(self.in_main(tensor), tensor.dtype, frame.start_of(address, self.nest.axes), strides)


def _over_dimensions(index: Held | None, layout: Operand) -> Window | None:
    """An axis that an index has shares its dimension with no other."""
    return index.over([dim.terms[0][1] for dim in reversed(layout.dims)]) if index else None
