"""A program that runs on a CUDA device."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from akgpy.ir.dtypes import Array, as_dtype
from akgpy.ir.graph import Graph, Tensor
from akgpy.locks import Lock
from akgpy.runtime.arguments import accepted, as_array, cuda_ordinal, is_same, require_fit
from akgpy.runtime.gpu.callers import Caller, caller_of
from akgpy.runtime.gpu.driver import Block, Device
from akgpy.runtime.gpu.launching import Loaded
from akgpy.runtime.gpu.tensors import DeviceTensor, device_tensor, sharing
from akgpy.runtime.program import Compilation, Program, failure
from akgpy.schedule.device import DeviceCode

_Given = DeviceTensor | Array


def gpu_program(
    graph: Graph, constants: Collection[int], compilation: Compilation, code: DeviceCode
) -> Program:
    if compilation.simulate:
        return Program(graph, constants, lambda _: compilation, dense_only=True)
    return DeviceProgram(graph, constants, compilation, code)


class _Kept(NamedTuple):
    """What calls with the same constant inputs share on one device."""

    seen: list[_Given]
    uploaded: dict[int, Block]  # those of them that are in main memory
    block: Block


class DeviceProgram(Program):
    """Tensors on the device are used where they are, and then a call only queues work on the caller's stream.

    All else goes through a copy, by the rules that hold on a CPU: inputs are read as they were before the
    call, and what is written lands in the order of the arguments.
    """

    def __init__(
        self, graph: Graph, constants: Collection[int], compilation: Compilation, code: DeviceCode
    ) -> None:
        super().__init__(graph, constants, lambda _: compilation)
        self._code, self._lock = code, Lock()
        self._loaded: dict[Device, Loaded] = {}
        self._shared: dict[Device, _Kept] = {}

    def __call__(self, *inputs: Any, out: Any = None) -> tuple[Any, ...]:
        if len(inputs) != len(self._inputs):
            inputs = self._completed(inputs)
        destinations = self._destinations(out)
        if self._detour and (other := self._detour(self, (*inputs, *destinations))):
            return other(*inputs, out=out)
        caller = caller_of(dict(zip(self._names, (*inputs, *destinations), strict=False)))
        with caller.selected(), caller.device.current():
            return self._call_on(caller, inputs, destinations)

    def _run_in(self, room: Array, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        self(*inputs, out=outputs)
        self._shared.clear()

    def _call_on(self, caller: Caller, inputs: Sequence[Any], destinations: Sequence[Any]) -> tuple[Any, ...]:
        graph, code, device, stream, count = (
            self._graph,
            self._code,
            caller.device,
            caller.stream(),
            len(inputs),
        )
        tensors = graph.inputs + graph.outputs
        written = [*self._written, *range(count, len(tensors))]
        outputs = destinations or [caller.empty(t.shape, t.dtype) for t in graph.outputs]
        given = [
            _taken(x, t, name, written=k in written)
            for k, (x, t, name) in enumerate(zip((*inputs, *outputs), tensors, self._names, strict=True))
        ]
        avoided = self._unwritable(given, written) if destinations or self._written else set()
        with self._lock:
            if device not in self._loaded:
                self._loaded[device] = Loaded(code, device, stream)
        loaded, kept = self._loaded[device], self._shared.get(device)
        is_fresh = kept is None or not all(map(_is_same, kept.seen, (given[k] for k in self._constants)))
        if kept is None or is_fresh:
            kept = self._new_kept(given, device, stream)

        blocks = [
            kept.uploaded.get(k) or _placed(x, caller, stream, is_read=k < count, must_copy=k in avoided)
            for k, x in enumerate(given)
        ]
        blocks += loaded.constants + [kept.block] * bool(code.kept_bytes)
        blocks += [caller.block(code.arena_bytes)] if code.arena_bytes else []
        addresses = [block.address for block in blocks]
        if is_fresh:
            loaded.run(code.setup, addresses, stream)
            device.wait(stream)  # later calls may be on other streams
            self._shared[device] = kept
        if failed := loaded.run(code.kernels, addresses, stream):
            raise failure(self._dense.checks[failed[0]], failed[1])
        for k in written:
            _write_back(blocks[k], given[k], device, stream)
        return tuple(as_array(x, "out") if cuda_ordinal(x) is None else x for x in outputs)

    def _unwritable(self, given: Sequence[_Given], written: Sequence[int]) -> set[int]:
        """What must not be written where it is, since it overlaps something, or a check might fail."""
        tangled = sharing(given, written)
        if tangled:
            self._refuse_shared_updates(sharing([given[k] for k in self._written], range(len(self._written))))
        guarded = range(len(self._inputs), len(given)) if self._dense.executable.needs.has_checks else ()
        return tangled.intersection(written).union(guarded)

    def _new_kept(self, given: Sequence[_Given], device: Device, stream: int) -> _Kept:
        seen, uploaded = [], {}
        for k in self._constants:
            x = given[k]
            if not isinstance(x, DeviceTensor):
                uploaded[k] = device.block(x.nbytes)
                device.upload(x, uploaded[k].address, stream)
                x = x.copy() if x.size == 1 else x  # compared by value
            seen.append(x)
        return _Kept(seen, uploaded, device.block(self._code.kept_bytes))


def _taken(value: Any, wanted: Tensor, name: str, *, written: bool) -> _Given:
    if cuda_ordinal(value) is None:
        return accepted(value, wanted, name, written=written)
    tensor = device_tensor(value, name)
    require_fit(tensor.shape, tensor.dtype, wanted, name)
    return tensor


def _is_same(a: _Given, b: _Given) -> bool:
    if isinstance(a, DeviceTensor) or isinstance(b, DeviceTensor):
        return type(a) is type(b) and a == b
    return is_same(a, b)


def _placed(x: _Given, caller: Caller, stream: int, *, is_read: bool, must_copy: bool) -> Block:
    """Dense and aligned memory on the device for an argument."""
    if not isinstance(x, DeviceTensor):
        block = caller.block(x.nbytes)
        if is_read:
            caller.device.upload(x, block.address, stream)
        return block
    if x.is_usable and not must_copy:
        return Block(x.address, x.value)
    copy = caller.empty(x.shape, x.dtype)
    if is_read:
        copy[...] = x.value
    return Block(device_tensor(copy, "a copy").address, copy)


def _write_back(block: Block, x: _Given, device: Device, stream: int) -> None:
    if isinstance(x, DeviceTensor):
        if block.owner is not x.value:
            x.value[...] = block.owner
    elif x.flags.c_contiguous and x.dtype.isnative:
        device.download(block.address, x, stream)
    else:
        dense = np.empty(x.shape, as_dtype(x.dtype))
        device.download(block.address, dense, stream)
        x[...] = dense
