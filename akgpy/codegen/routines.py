"""A routine as a TIR function: isl's loops over tiles, with a pass at each leaf."""

import functools
from collections.abc import Collection, Sequence

import tvm
from tvm import tirx

from akgpy import mathlib
from akgpy.codegen.arithmetic import Arithmetic
from akgpy.codegen.builder import Builder, Tir, flat_buffer, floor_divide, integer, stored_dtype, type_name
from akgpy.codegen.integers import Integers
from akgpy.codegen.loops import emit_loops
from akgpy.codegen.passes import emit_pass
from akgpy.codegen.points import Frame, Points
from akgpy.codegen.vectors import Active, Vectors
from akgpy.ir import expr
from akgpy.ir.affine import Affine, affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.graph import Tensor, row_major
from akgpy.schedule.passes import Deal, Routine


def emit_routine(routine: Routine, name: str, features: Collection[str], slice_rank: int) -> Tir:
    """A function of a pointer per parameter, the number of the task, and the coordinates of the slice."""
    builder = Builder()
    pointers, buffers = [], dict[Tensor, Tir]()
    for number, same in enumerate(routine.parameters):
        element = tvm.ir.PrimType(type_name(stored_dtype(same[0].dtype)))
        pointers.append(tirx.Var(f"p{number}", tvm.ir.PointerType(element)))
        buffer = flat_buffer(f"b{number}", same[0].dtype, same[0].size)
        builder.emit(tirx.DeclBuffer(buffer, data=pointers[-1]))
        buffers |= dict.fromkeys(same, buffer)
    parameters = [tirx.Var(f"slice{k}", "int64") for k in range(slice_rank)]
    opening = routine.opening
    integers = Integers(builder, buffers[opening.symbols] if opening.symbols else None, parameters)
    for tensor in filter(opening.pitches.__contains__, buffers):
        integers.set_pitches(buffers[tensor], opening.pitches[tensor])
    frame = Frame(Vectors(Arithmetic(builder, features), integers), buffers)

    task, names = tirx.Var("task", "int64"), {}
    for share, stride in zip(routine.shares, row_major([s.extent for s in routine.shares]), strict=True):
        digit = tirx.Mod(floor_divide(task, stride, signed=False), integer(share.extent))
        names[str(share)] = frame.variables[share] = builder.let(digit)
    for parameter, factors in opening.parameters.items():
        product = functools.reduce(tirx.Mul, map(frame.scalar, factors))
        names[str(parameter)] = frame.variables[parameter] = builder.let(product)

    if deal := routine.deal:
        start, stop = (_dealt_before(frame, deal, affine(deal.core) + k) for k in (0, 1))
        for parameter, value in ((deal.start, start), (deal.share, tirx.Sub(stop, start))):
            names[str(parameter)] = frame.variables[parameter] = builder.let(value)

    def leaf(number: int, coordinates: Sequence[Tir]) -> None:
        frame.variables.update(zip(routine.coordinates, coordinates, strict=False))
        emit_pass(frame, routine.passes[number])

    emit_loops(routine.loops, names, builder, leaf)

    # TVM turns this scope into a function that LLVM may not inline. Its pointers are then known not to
    # overlap within it, while routines that reuse one stretch of the arena stay in order.
    body = tirx.AttrStmt(0, "compute_scope", tvm.ir.StringImm(f"{name}_body"), builder.finish())
    function = tirx.PrimFunc([*pointers, task, *parameters], body, ret_type=tvm.ir.PrimType("int32"))
    return function.with_attr("tirx.noalias", True)


def _dealt_before(frame: Frame, deal: Deal, core: Affine) -> Tir:
    """The steps that earlier cores take. Whatever the loads, bisection ends no earlier for a higher goal."""
    builder, count, first = frame.builder, deal.step.extent, [integer(0)]
    goal = deal.least + expr.apply("max", deal.most - deal.least, 0) // deal.core.extent * core
    wanted = Points(frame, {}, None, Active(1, 1)).value(*mathlib.expand([goal])).tir
    found, rounds = builder.registers(INT64, 1), count.bit_length()
    builder.emit(tirx.BufferStore(found, integer(0), first))
    with builder.loop(integer(rounds)) as done:
        further = tirx.Add(tirx.BufferLoad(found, first), tirx.RShift(integer(1 << rounds - 1), done))
        further = builder.let(tirx.Min(further, integer(count)))
        step = frame.counter(builder.let(tirx.Sub(further, integer(1))), count)
        load = Points(frame, {deal.step: step}, None, Active(1, 1)).value(*mathlib.expand([deal.load]))
        with builder.when(tirx.LT(load.tir, wanted)):
            builder.emit(tirx.BufferStore(found, further, first))
    number = frame.scalar(core)
    inner = tirx.Select(tirx.EQ(number, integer(0)), integer(0), tirx.BufferLoad(found, first))
    return builder.let(tirx.Select(tirx.EQ(number, integer(deal.core.extent)), integer(count), inner))
