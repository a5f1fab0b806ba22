"""The NPU simulator refuses each kind of fault that is planted in a right program."""

from dataclasses import replace

import numpy as np
import pytest

import akgpy
from akgpy import hwmodels
from akgpy.fusion import fuse
from akgpy.ir.affine import affine
from akgpy.runtime.npu import simulation
from akgpy.runtime.npu.memories import Actor, RefusalError, Shared
from akgpy.runtime.npu.stream import Fault
from akgpy.schedule.npu.instructions import Compute, Copy, Loop, Matrix, Multiply, Pipe, Signal
from akgpy.schedule.npu.kernels import NpuCode
from akgpy.schedule.npu.program import schedule_pipes
from contraction_checks import normal


def scaled(x, y):
    return x * y + 1


def layer(a, b, bias):
    return np.maximum(a @ b + bias, 0)


SMALL = {"l0a.capacity": "2 KiB", "l0b.capacity": "2 KiB", "l0c.capacity": "8 KiB", "l1.capacity": "16 KiB"}
CASES = {
    "vector": (scaled, normal(4000, 4000), "ascend910"),
    "coupled": (layer, normal((256, 320), (320, 96), 96, dtype="f2"), "ascend910"),
    "separate": (layer, normal((256, 320), (320, 96), 96, dtype="f2"), "ascend910b"),
}


class Planted:
    """A program for two cores with small memories, so that each buffer is used many times."""

    def __init__(self, case):
        self.function, self.inputs, name = CASES[case]
        counts = {"l1.count": 2, "ub.count": 4 if case == "separate" else 2, "ub.capacity": "8 KiB"}
        self.chip = hwmodels.changed(hwmodels.load(name), SMALL | counts)
        self.plan = fuse(akgpy.trace(self.function, *self.inputs), self.chip)
        self.schedule = schedule_pipes(self.plan)
        (self.kernel,) = self.schedule.kernels
        ((self.stage,),) = self.kernel.launches

    def first(self, kind, test=lambda _: True):
        return next(x for x in self.stage.code.instructions if isinstance(x, kind) and test(x))

    def run(self, change=lambda x: x, chip=None):
        """``change`` gives what takes an instruction's place, or None."""

        def changed(steps):
            new = (x._replace(body=changed(x.body)) if isinstance(x, Loop) else change(x) for x in steps)
            return tuple(x for x in new if x is not None)

        stage = self.stage._replace(code=replace(self.stage.code, steps=changed(self.stage.code.steps)))
        schedule = self.schedule._replace(kernels=(self.kernel._replace(launches=((stage,),)),))
        (output,) = self.plan.graph.outputs
        result, arena = np.empty(output.shape, output.dtype), np.empty(schedule.arena_bytes, np.uint8)
        code = NpuCode(chip or self.chip, schedule, (), len(self.inputs), 1)
        simulation.executable(code, simulate=True).main(*self.inputs, result, arena)
        return result

    def run_with(self, old, **fields):
        return self.run(lambda x: replace(x, **fields) if x is old else x)


@pytest.mark.parametrize("case", CASES)
def test_the_programs_are_right_as_they_are(case):
    program = Planted(case)
    expected = program.function(*(x.astype("f8") for x in program.inputs))
    np.testing.assert_allclose(program.run(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_every_flag_is_missed(case):
    program = Planted(case)
    flags = {x.flag for x in program.stage.code.instructions if isinstance(x, Signal)}
    assert len(flags) >= 4
    for flag in flags:
        with pytest.raises(Fault, match=r"missing flag: .* may not have finished"):
            program.run(lambda x, flag=flag: None if isinstance(x, Signal) and x.flag == flag else x)


@pytest.mark.parametrize(
    ("waits", "message"), [(False, "nothing has set the flag"), (True, "no wait for flag")]
)
def test_half_a_flag(waits, message):
    program = Planted("vector")
    last = [x for x in program.stage.code.instructions if isinstance(x, Signal) and x.waits == waits][-1]
    with pytest.raises(Fault, match=f"missing flag: .*{message}"):
        program.run(lambda x: None if x is last else x)


@pytest.mark.parametrize(
    ("case", "memory"), [("vector", "ub"), *(("coupled", x) for x in ("l1", "l0a", "l0c"))]
)
def test_a_memory_smaller_than_planned_overflows(case, memory):
    program = Planted(case)
    own = [x for x in program.stage.code.buffers if x.memory == memory]
    size = max(x.address + x.nbytes * x.copies for x in own)
    with pytest.raises(
        Fault, match=f"overflow: it reaches byte {size} of {memory}, where a core has {size - 1}"
    ):
        program.run(chip=hwmodels.changed(program.chip, {f"{memory}.capacity": size - 1}))


def test_overflow_of_a_buffer_a_matrix_and_a_tensor():
    program = Planted("vector")
    load = program.first(Copy)
    with pytest.raises(Fault, match="overflow: it leaves the buffer"):
        program.run_with(load, target=load.target._replace(offset=affine(8)))
    with pytest.raises(Fault, match="overflow: it leaves the 16000 bytes"):
        program.run_with(load, source=load.source._replace(offset=load.source.offset + 1))
    program = Planted("coupled")
    product = program.first(Multiply)
    with pytest.raises(Fault, match="overflow: it leaves the matrix"):
        program.run_with(product, shape=(product.shape[0] + 16, *product.shape[1:]))


def test_misalignment():
    program = Planted("vector")
    operation = program.first(Compute)
    shorter = (operation.shape[0] - 1,)
    with pytest.raises(Fault, match=r"misaligned: rows of .* must start at multiples of 32 bytes"):
        program.run_with(operation, shape=shorter, target=operation.target._replace(offset=affine(1)))
    with pytest.raises(Fault, match=r"misaligned: the rows of .* must be contiguous"):
        program.run_with(operation, shape=(affine(4),), target=operation.target._replace(strides=(2,)))
    program = Planted("coupled")
    pack = program.first(Copy, lambda x: isinstance(x.target, Matrix))
    shifted = replace(pack.target.buffer, address=32, turn=None)
    with pytest.raises(Fault, match=r"misaligned: .* must start at a multiple of 512 bytes"):
        program.run_with(pack, target=pack.target._replace(buffer=shifted))


def test_forbidden_paths():
    coupled, separate = Planted("coupled"), Planted("separate")
    with pytest.raises(Fault, match=r"forbidden path: .* from l0c to ub"):
        coupled.run(chip=separate.chip)
    with pytest.raises(Fault, match=r"forbidden path: .* from l0c to gm"):
        separate.run(chip=coupled.chip)
    load = coupled.first(Copy, lambda x: x.pipe.name == "gm>l1")
    past_l1 = load.target._replace(buffer=replace(load.target.buffer, memory="l0a"))
    with pytest.raises(Fault, match=r"forbidden path: .* from gm to l0a"):
        coupled.run_with(load, pipe=Pipe("gm>l0a"), target=past_l1)
    product = coupled.first(Multiply)
    with pytest.raises(Fault, match="forbidden path: cube cannot read this operand from l0b"):
        coupled.run_with(product, left=product.right)
    operation = coupled.first(Compute, lambda x: x.operation == "add")
    with pytest.raises(Fault, match="forbidden path: vector has no uint32"):
        coupled.run_with(operation, target=operation.target._replace(dtype=np.dtype("u4")))
    operation = separate.first(Compute)
    with pytest.raises(Fault, match="forbidden path: a buffer belongs to another core"):
        separate.run_with(operation, pipe=Pipe("vector", 2))


def test_reads_of_unwritten_memory():
    program = Planted("vector")
    load, store = program.first(Copy), program.first(Copy, lambda x: x.target.buffer.tensor)
    with pytest.raises(Fault, match=r"unwritten: it reads .* `vector: mul"):
        program.run_with(load, shape=(load.shape[0] - 1,))
    with pytest.raises(Fault, match="unwritten: the program leaves bytes of output 0"):
        program.run_with(store, shape=(store.shape[0] - 1,))
    program = Planted("coupled")
    product = program.first(Multiply)
    with pytest.raises(Fault, match=r"unwritten: it reads .* `cube: mmad"):
        program.run_with(product, earlier=product.earlier._replace(start=affine(1)))
    program = Planted("separate")
    drain = program.first(Copy, lambda x: isinstance(x.source, Matrix))
    with pytest.raises(Fault, match=r"unwritten: it reads .* <- exchange"):
        program.run(lambda x: None if x is drain else x)


def test_two_cores_in_one_line_or_one_element():
    program = Planted("vector")
    with pytest.raises(Fault, match="shared line: two cores write into the 4096 bytes"):
        program.run(chip=hwmodels.changed(program.chip, {"gm.alignment": 4096}))
    store = program.first(Copy, lambda x: x.target.buffer.tensor)
    with pytest.raises(Fault, match="missing flag: core 0 is writing the same bytes"):
        program.run_with(store, target=store.target._replace(offset=affine(0)))


def test_cores_that_share_a_scratchpad_share_its_bytes():
    program = Planted("vector")
    shared = program.chip
    l2 = shared.memory.children[0]
    ub = l2.children[1].model_copy(update={"count": 1, "units": ()})
    below = l2.children[1].model_copy(update={"name": "registers", "kind": "registers"})
    l2 = l2.model_copy(update={"children": (l2.children[0], ub.model_copy(update={"children": (below,)}))})
    chip = shared.model_copy(update={"memory": shared.memory.model_copy(update={"children": (l2,)})})
    with pytest.raises(Fault, match=r"overflow: it reaches byte .* of ub, where a core has 4096"):
        program.run(chip=chip)


def test_a_write_after_two_cores_have_read():
    tensor, whole = Shared(4, cores=2, pipes=1, is_read=True), lambda stamps: (stamps, ...)
    first, second = (Actor(core, 0, [1], ["pipe"]) for core in (0, 1))
    tensor.touch(whole, first, writes=False)
    tensor.touch(whole, second, writes=False)
    with pytest.raises(RefusalError, match="core 0 is reading the same bytes"):
        tensor.touch(whole, second, writes=True)
