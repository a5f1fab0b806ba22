"""A kernel's steps as a function in TIR, and its text from TVM's printer.

None of TVM's passes runs: they would rewrite float arithmetic, and add barriers that are placed already.
"""

from collections.abc import Sequence

import tvm
from tvm import tirx

from akgpy import mathlib
from akgpy.codegen.builder import Tir, integer
from akgpy.codegen.cuda.scalars import CudaBuilder, element_name
from akgpy.codegen.cuda.values import Values, index_type
from akgpy.ir import expr
from akgpy.ir.affine import Iter, affine
from akgpy.ir.dtypes import BOOL
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.schedule.gpu.program import GridKernel
from akgpy.schedule.gpu.steps import (
    VECTOR_BYTES,
    Assign,
    Barrier,
    Call,
    Let,
    Loop,
    Move,
    Place,
    Step,
    ThreadCode,
    When,
)

_DEVICE_FUNCTION = 2  # TVM's number for that calling convention


def kernel_text(kernel: GridKernel, name: str, language: str = "cuda") -> str:
    """``language`` may also be ``opencl``, for which the prelude's functions must be supplied."""
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"} if language == "cuda" else language)
    attributes = {
        "global_symbol": name,
        "calling_conv": _DEVICE_FUNCTION,
        "tirx.noalias": True,
        "tirx.kernel_launch_params": ["blockIdx.x", "threadIdx.x"],
        "tirx.launch_bounds_min_blocks_per_sm": 1,  # or the compiler spills to make room for more blocks
        "target": target,
    }
    module = tvm.IRModule({name: _function(kernel).with_attr(attributes)})
    text = str(tvm.get_global_func(f"target.build.{language}")(module, target).inspect_source())
    start = 'extern "C" __global__' if language == "cuda" else "__kernel"
    return text[text.rindex(start) :].rstrip() + "\n"


def _pointer_type(name: str, scope: str) -> Tir:
    return tvm.ir.PointerType(tvm.ir.PrimType(name), scope)


def _function(kernel: GridKernel) -> Tir:
    builder = CudaBuilder()
    block, thread = tirx.Var("block", "int32"), tirx.Var("thread", "int32")
    pointers, parameters = [], []
    for number, (dtype, size) in enumerate(kernel.parameters):
        name = element_name(dtype)
        pointers.append(tirx.Var(f"p{number}", _pointer_type(name, "global")))
        parameters.append(tirx.decl_buffer([integer(size)], name, f"p{number}", layout=None))
        builder.emit(tirx.DeclBuffer(parameters[-1], data=pointers[-1]))
    scope = "shared.dyn" if kernel.dynamic_bytes else "shared"
    shared = tirx.decl_buffer(
        [kernel.shared_bytes], "uint8", "shared", scope=scope, data_alignment=VECTOR_BYTES, layout=None
    )
    if kernel.shared_bytes:
        builder.emit(tirx.AllocBuffer(shared))

    first = 0
    for code, numbers in kernel.parts:
        buffers = {tensor: parameters[k] for tensor, k in zip(code.outside, numbers, strict=True)}
        end = first + code.block.extent
        inside = tirx.And(tirx.GE(block, integer(first, "int32")), tirx.LT(block, integer(end, "int32")))
        with builder.when(inside if len(kernel.parts) > 1 else None):
            for tensor, offset in code.shared.items():
                name = element_name(tensor.dtype)
                start = tirx.address_of(tirx.BufferLoad(shared, [integer(offset, "int32")]))
                buffers[tensor] = tirx.decl_buffer([tensor.size], name, "tile", scope=scope, layout=None)
                data = tirx.reinterpret(_pointer_type(name, scope), start)
                builder.emit(tirx.DeclBuffer(buffers[tensor], data=data))
            own = builder.let(tirx.Sub(block, integer(first, "int32")), "int32") if first else block
            _Emitter(builder, code, buffers, own, thread).emit(code.steps)
        first = end

    body = builder.finish()
    for variable, tag, extent in ((thread, "threadIdx.x", kernel.threads), (block, "blockIdx.x", first)):
        axis = tirx.IterVar(tvm.ir.Range(0, extent), variable, tirx.IterVar.ThreadIndex, tag)
        body = tirx.AttrStmt(axis, "thread_extent", integer(extent, "int32"), body)
    return tirx.PrimFunc(pointers, body)


class _Emitter:
    def __init__(
        self, builder: CudaBuilder, code: ThreadCode, buffers: dict[Tensor, Tir], block: Tir, thread: Tir
    ) -> None:
        self.builder = builder
        self.buffers = buffers | {t: builder.local(element_name(t.dtype), t.size) for t in code.registers}
        self.variables: dict[Iter, tuple[Tir, str]] = {
            code.block: (block, "int32"),
            code.thread: (thread, "int32"),
        }

    def emit(self, steps: Sequence[Step]) -> None:
        builder = self.builder
        for step in steps:
            values = Values(builder, self.buffers, self.variables)
            match step:
                case Let():
                    name = index_type(affine(step.name) + 1)
                    value = values.index(expr.as_index(*mathlib.expand([expr.position(step.value)])), name)
                    self.variables[step.name] = builder.let(value, name), name
                case Loop():
                    name = index_type(affine(step.counter) + 1)
                    with builder.counting(values.index(step.count, name), name, step.unrolled) as counter:
                        self.variables[step.counter] = counter, name
                        self.emit(step.body)
                case When():
                    with builder.when(values.value(*mathlib.expand([step.condition])).tir):
                        self.emit(step.body)
                case Assign():
                    self._assign(step, values)
                case Move():
                    to, source = (self._run(x, step.count, values) for x in _expanded(step.to, step.source))
                    load = tirx.BufferLoad(self.buffers[step.source.tensor], source)
                    builder.emit(tirx.BufferStore(self.buffers[step.to.tensor], load, to))
                case Call():
                    self._call(step, values)
                case Barrier():
                    builder.emit(tirx.Evaluate(tirx.op.tvm_storage_sync("shared")))

    def _assign(self, step: Assign, values: Values) -> None:
        places = _expanded(*(place for place, _ in step.stores))
        roots = mathlib.expand([*step.first, *(value for _, value in step.stores)])
        results = [values.value(root).tir for root in roots][len(step.first) :]
        addresses = [values.index(place.address) for place in places]
        for place, address, tir in zip(places, addresses, results, strict=True):
            stored = tirx.Cast("uint8", tir) if place.tensor.dtype == BOOL else tir
            self.builder.emit(tirx.BufferStore(self.buffers[place.tensor], stored, [address]))

    def _run(self, place: Place, count: int, values: Values) -> list[Tir]:
        """TVM prints a single access only where it sees that the start is a multiple of the length."""
        name = index_type(place.address + count * (1 if place.address.constant >= 0 else -1))
        start = tirx.Mul(values.index(place.address // count, name), integer(count, name))
        return [tirx.Ramp(start, integer(1, name), count)]

    def _call(self, step: Call, values: Values) -> None:
        def argument(x: Expr | Place) -> Tir:
            if isinstance(x, Expr):
                return values.value(*mathlib.expand([x])).tir
            (place,) = _expanded(x)
            return tirx.address_of(tirx.BufferLoad(self.buffers[place.tensor], [values.index(place.address)]))

        arguments = map(argument, step.arguments)
        if step.result is None:
            self.builder.emit(tirx.Evaluate(tirx.call_extern("int32", step.name, *arguments)))
            return
        call = tirx.call_extern(element_name(step.result.tensor.dtype), step.name, *arguments)
        self.builder.emit(
            tirx.BufferStore(self.buffers[step.result.tensor], call, [values.index(step.result.address)])
        )


def _expanded(*places: Place) -> list[Place]:
    """With the mathematical functions in their loaded subscripts spelled out."""
    addresses = mathlib.expand([expr.position(place.address) for place in places])
    return [Place(place.tensor, expr.as_index(at)) for place, at in zip(places, addresses, strict=True)]
