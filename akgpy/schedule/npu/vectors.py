"""A tile's operations as instructions of the vector and scalar units."""

from collections.abc import Iterable

from akgpy.fusion.piped.operations import Action, Operation, Transfer, Value
from akgpy.fusion.piped.slots import assign_slots, needed_dtypes
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Const
from akgpy.schedule.npu.core import Core
from akgpy.schedule.npu.frames import Frame
from akgpy.schedule.npu.instructions import Buffer, Compute, Pipe, Ramp, Window
from akgpy.schedule.npu.windows import Held, pitches


class Vectors:
    """Those of one core. ``held`` has where each value is."""

    def __init__(self, core: Core, side: int = 0) -> None:
        self.core, self.side, self.workspace = core, side, core.routes.workspace
        self.slots = assign_slots(core.program)
        self.held: dict[Value, Held] = {}
        self._buffers: dict[int, Buffer] = {}

    def run(self, actions: Iterable[Action], frame: Frame, *, is_stepped: bool = False) -> None:
        for action in actions:
            if isinstance(action, Transfer):
                index = self.held[action.index] if action.index else None
                if action.is_store:
                    self.core.store(action, self.held[action.value], self.side, index)
                else:
                    self.held[action.value] = self.core.load(
                        action, frame, self.core.routes.inward, self.side, index
                    )
            elif is_stepped or not action.carries:
                self._operate(action, frame)

    def _place(self, value: Value, frame: Frame) -> Held:
        name, alignment = self.workspace.name, self.workspace.alignment
        if value.is_staged:
            return self.core.held(value.layout, value.dtype, name, frame, self.side)
        if (slot := self.slots.of[value]) not in self._buffers:
            nbytes = pitches(self.slots.layouts[slot], frame.most, alignment)[1]
            self._buffers[slot] = self.core.rec.buffer(f"v{slot}", name, nbytes, rotates=False, side=self.side)
        return Held(
            self._buffers[slot],
            value.dtype,
            value.layout,
            pitches(value.layout, frame.most, alignment)[0],
            frame,
        )

    def _operate(self, operation: Operation, frame: Frame) -> None:
        axes, every = operation.axes, self.core.nest.axes

        def operand(source: Value | Const | Affine) -> Window | Ramp | Const:
            if isinstance(source, Affine):
                return Ramp(frame.start_of(source, every), tuple(source.coefficient(every[a]) for a in axes))
            return self.held[source].over(axes) if isinstance(source, Value) else source

        if operation.target not in self.held:
            self.held[operation.target] = self._place(operation.target, frame)
        self.core.rec.emit(
            Compute(
                Pipe(self.core.routes.unit_for(needed_dtypes(operation)).label, self.side),
                tuple(frame.sizes[axis] for axis in axes),
                operation.name,
                self.held[operation.target].over(axes),
                tuple(map(operand, operation.sources)),
                tuple(k for k, axis in enumerate(axes) if axis in operation.folds),
            )
        )
