"""Loops that each keep one part of the processor busy, to be timed. They run on the host."""

from collections.abc import Callable, Sequence

import tvm
from tvm import tirx

from akgpy.codegen import llvm, target
from akgpy.codegen.builder import Builder, Tir, integer, intrinsic, type_name
from akgpy.ir.dtypes import FLOAT32, INT64

READ_VECTORS = 8  # in one step of ``reads``
_DATA_FIELD = 1  # of a DLTensor

Probe = Callable[..., int]


def multiply_adds(width: int, chains: int) -> Probe:
    """``probe(factor, threads, steps)``: each thread does ``steps`` on each of ``chains`` vectors."""
    build, lanes = Builder(), width // FLOAT32.itemsize
    factor, threads, steps = tirx.Var("factor", "float32"), *_counts("threads", "steps")
    vector, first = type_name(FLOAT32, lanes), [integer(0)]
    with build.loop(threads, parallel=True):
        factors = tirx.Broadcast(factor, lanes)
        sums = [build.registers(FLOAT32, lanes) for _ in range(chains)]
        for k, total in enumerate(sums):
            build.emit(tirx.BufferStore(total, tirx.Broadcast(tirx.FloatImm("float32", k), lanes), first))
        with build.loop(steps):
            for total in sums:
                step = intrinsic("llvm.fmuladd", vector, factors, factors, tirx.BufferLoad(total, first))
                build.emit(tirx.BufferStore(total, step, first))
        for total in sums:
            _keep(build, intrinsic("llvm.vector.reduce.fmax", "float32", tirx.BufferLoad(total, first)))
    return _compiled(build, [factor, threads, steps])


def reads(width: int) -> Probe:
    """``probe(array, threads, steps, repeats)``: each thread reads its own ``steps`` steps, ``repeats`` times.

    The array holds int64 values that are not negative, and starts at a multiple of ``width``.
    """
    build, lanes = Builder(), width // INT64.itemsize
    array, (threads, steps, repeats) = tirx.Var("array", "handle"), _counts("threads", "steps", "repeats")
    address, first = _address(build, array), [integer(0)]
    with build.loop(threads, parallel=True) as thread:
        vectors = _buffer(build, address, type_name(INT64, lanes))
        seen = [build.registers(INT64, lanes) for _ in range(READ_VECTORS)]
        for bits in seen:
            build.emit(tirx.BufferStore(bits, tirx.Broadcast(integer(0), lanes), first))
        with build.loop(repeats), build.loop(steps) as step:
            start = build.let((thread * steps + step) * integer(READ_VECTORS))
            for k, bits in enumerate(seen):
                both = tirx.BufferLoad(bits, first) ^ tirx.BufferLoad(vectors, [start + integer(k)])
                build.emit(tirx.BufferStore(bits, both, first))
        for bits in seen:
            _keep(build, intrinsic("llvm.vector.reduce.or", "int64", tirx.BufferLoad(bits, first)))
    return _compiled(build, [array, threads, steps, repeats])


def chase() -> Probe:
    """``probe(array, at, steps)``: does ``at = array[at]`` so often, and returns where that leads."""
    build = Builder()
    array, (at, steps) = tirx.Var("array", "handle"), _counts("at", "steps")
    following = _buffer(build, _address(build, array), "int64")
    place, first = build.registers(INT64, 1), [integer(0)]
    build.emit(tirx.BufferStore(place, at, first))
    with build.loop(steps):
        build.emit(tirx.BufferStore(place, tirx.BufferLoad(following, [tirx.BufferLoad(place, first)]), first))
    return _compiled(build, [array, at, steps], tirx.BufferLoad(place, first))


def _counts(*names: str) -> list[Tir]:
    return [tirx.Var(name, "int64") for name in names]


def _address(build: Builder, array: Tir) -> Tir:
    return build.let(tirx.tvm_struct_get(array, 0, _DATA_FIELD, "handle"), "handle", "data")


def _buffer(build: Builder, address: Tir, element: str) -> Tir:
    """The length is never checked, so any will do that is long enough."""
    buffer = tirx.decl_buffer([integer(2**40)], element, "elements", layout=None)
    pointer = tirx.reinterpret(tvm.ir.PointerType(tvm.ir.PrimType(element)), address)
    build.emit(tirx.DeclBuffer(buffer, data=pointer))
    return buffer


def _keep(build: Builder, value: Tir) -> None:
    """Makes LLVM compute a value that is not negative, by a test that never holds."""
    with build.when(value < 0):
        build.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.trap")))


def _compiled(build: Builder, parameters: Sequence[Tir], result: Tir | None = None) -> Probe:
    build.emit(tirx.Return(integer(0) if result is None else result))
    function = tirx.PrimFunc(list(parameters), build.finish(), ret_type=tvm.ir.PrimType("int64"))
    code = tvm.IRModule({"main": function.with_attr("global_symbol", "main")})
    probe: Probe = llvm.build(code, target.host_processor())["main"]
    return probe
