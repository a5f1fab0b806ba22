"""Builds and runs small Relax modules."""

import numpy as np
import tvm
from tvm import relax

import akgpy


def arrays(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [(rng.standard_normal(shape) * (1 if "float" in dtype else 9)).astype(dtype) for shape in shapes]


def module(function, inputs, *, dataflow=True):
    """``function`` takes Relax's variables, and returns an expression or a list of them."""
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{k}", relax.TensorType(x.shape, x.dtype.name)) for k, x in enumerate(inputs)]

    def body():
        results = function(*params)
        return relax.Tuple(results) if isinstance(results, list) else results

    with builder.function("main", params):
        if dataflow:
            with builder.dataflow():
                result = builder.emit_output(body())
        else:
            result = builder.emit(body())
        builder.emit_func_output(result)
    return builder.get()


def passed(source, **options):
    result = akgpy.relax_pass(**{"strict": True} | options)(source)
    assert relax.analysis.check_well_formed(result)
    return result


def machine(source):
    return relax.VirtualMachine(tvm.compile(source, "llvm"), tvm.cpu())


def call(vm, *inputs, name="main"):
    """The results as a flat list."""

    def flat(value):
        return [value.numpy()] if hasattr(value, "numpy") else [x for part in value for x in flat(part)]

    return flat(vm[name](*map(tvm.runtime.tensor, inputs)))


def assert_close(got, expected, tolerance=2e-5):
    assert len(got) == len(expected)
    for k, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), k
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=f"result {k}")


def assert_as_relax(function, inputs, **options):
    source = module(function, inputs)
    assert_close(call(machine(passed(source, **options)), *inputs), call(machine(source), *inputs))
