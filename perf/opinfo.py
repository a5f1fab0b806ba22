"""Runs the samples of PyTorch's OpInfo operators through ``torch.compile`` and compares them with eager mode.

    python perf/opinfo.py                  every operator, against the list in opinfo_passed.txt
    python perf/opinfo.py sort topk        some operators
    python perf/opinfo.py --results FILE   remember each outcome there, and go on from them
    python perf/opinfo.py --update         write the operators that passed into the list

An operator passes if it runs in strict mode, akgpy is handed a graph with work in it, and all its samples match
in value, dtype and shape, at the tolerances of ``torch.testing.assert_close`` or of the OpInfo. Samples that
strict mode refuses run again without it and must match too. Several samples share one graph, since tracing and
compiling take most of the time. These outcomes are neither passes nor failures:

    close                 it matches only if the relative tolerance is taken of the result's largest element
    random                it draws random numbers, so only dtypes and shapes are compared
    fails without akgpy   it also fails with PyTorch's own back end aot_eager
    not captured          Dynamo cannot make one graph of it
"""

import argparse
import functools
import json
import logging
import random
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from akgpy import AkgError
from akgpy.hosts.pytorch import backend

PASSED = Path(__file__).with_name("opinfo_passed.txt")
OPERATORS = {
    f"{info.name}.{info.variant_test_name}".rstrip("."): info
    for info in op_db
    if not info.name.startswith("jiterator")
}

_SAMPLES_IN_A_GRAPH = 24
_FAILURES = ("wrong", "crashed")
_MATCHES = ("close", "random", "passed", "no work")
_WORST_FIRST = (*_FAILURES, "fails without akgpy", "refused", "not captured", *_MATCHES)


class _Watch(TorchDispatchMode):
    """Tells whether eager mode runs any operator."""

    works = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.works = True
        return operator(*args, **(kwargs or {}))


def _function(info):
    """The operator without the wrapper that seeds it, which Dynamo cannot trace."""
    wrapper = "wrapper_set_seed"
    if wrapper not in getattr(getattr(info.op, "__code__", None), "co_names", ()):
        return info.op
    names = info.op.__globals__ | {wrapper: _called}
    return type(info.op)(info.op.__code__, names, None, info.op.__defaults__, info.op.__closure__)


def _called(function, *args, **kwargs):
    return function(*args, **kwargs)


def _copied(sample):
    """With the whole storage, for the operators that look beyond a view."""

    def copy(x):
        if x.layout != torch.strided or x.is_conj():
            return x.detach().clone()
        twin = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
        return twin.requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, copy, sample)


def _all(function, has_views, samples):
    """Views are copied too, or else no kernel would read through them."""
    results = []
    for args, kwargs in samples:
        result = function(*args, **kwargs)
        parts = result if isinstance(result, (tuple, list)) else [result]
        results.append([(x, x.clone()) if has_views and isinstance(x, torch.Tensor) else x for x in parts])
    return results


def _observed(run, samples):
    """The results, then the arguments as they are left, then their gradients."""
    samples = _copied(samples)
    results = run(samples)
    outputs = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor) and x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    if outputs:
        torch.autograd.backward(
            outputs, [torch.randn(x.shape, generator=generator).to(x.dtype) for x in outputs]
        )
    observed = []
    for result, sample in zip(results, samples, strict=True):
        tensors = [x for x in tree_leaves(sample) if isinstance(x, torch.Tensor)]
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in tensors if x.requires_grad]
        observed.append([*tree_leaves(result), *tensors, *gradients])
    return observed


def _tolerances(info, dtype):
    """The widest that the OpInfo allows in any test on the CPU."""
    rtol, atol = torch.testing._comparison.default_tolerances(dtype)
    for entry in info.decorators:
        for decorator in getattr(entry, "decorators", [entry]):
            allowed = getattr(decorator, "d", {}).get(dtype)
            if allowed is not None and getattr(entry, "device_type", None) in (None, "cpu"):
                rtol, atol = (
                    max(rtol, getattr(allowed, "rtol", 0)),
                    max(atol, getattr(allowed, "atol", allowed)),
                )
    return {"rtol": rtol, "atol": atol}


def _difference(got, expected, tolerances, has_values, is_scaled):
    if len(got) != len(expected):
        return f"{len(got)} results, not {len(expected)}"
    for position, (a, b) in enumerate(zip(got, expected, strict=True)):
        if not isinstance(b, torch.Tensor):
            if a != b and not (a != a and b != b):
                return f"result {position} is {a}, not {b}"
            continue
        if not has_values:
            a, b = torch.zeros_like(a), torch.zeros_like(b)
        limits = tolerances(b.dtype) if b.is_floating_point() or b.is_complex() else {}
        if limits and is_scaled and b.numel() and b.layout == torch.strided:
            limits["atol"] += limits["rtol"] * float(b.detach().abs().nan_to_num(0, 0).max())
        try:
            torch.testing.assert_close(a, b, equal_nan=True, **limits)
        except AssertionError as error:
            return f"result {position}: {' '.join(str(error).split())}"
    return None


def _judged(info, samples, run, expected, has_values, compiler):
    """The outcome with one back end, and the reason."""
    graphs = []

    def counted(module, examples):
        graphs.append(module)
        return compiler(module, examples)

    torch._dynamo.reset_code(_all.__code__)
    compiled = torch.compile(_all, backend=counted, fullgraph=True, dynamic=False)
    try:
        got = _observed(functools.partial(compiled, *run.args), samples)
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        text = " ".join(str(cause).split())
        if isinstance(cause, AkgError) and "without the option strict" in text:
            return "refused", text.partition("PyTorch: ")[2]
        is_dynamos = cause is error and isinstance(error, torch._dynamo.exc.TorchDynamoException)
        return "not captured" if is_dynamos else "crashed", f"{type(cause).__name__}: {text}"
    for outcome, is_scaled in (("wrong", True), ("close", False)):
        for sample, a, b in zip(samples, got, expected, strict=True):
            if difference := _difference(a, b, functools.partial(_tolerances, info), has_values, is_scaled):
                return outcome, f"{difference} for {tree_map_only(torch.Tensor, lambda x: x.shape, sample)}"
    return ("no work" if not graphs else "passed" if has_values else "random"), ""


def _outcome(info, samples):
    function, state, copies = _function(info), torch.get_rng_state(), _copied(samples)
    with _Watch() as watch:
        results = tree_leaves(_all(function, False, copies))
    is_random = not torch.equal(state, torch.get_rng_state())
    has_values = not is_random and "empty" not in info.name and not info.name.startswith("resize")
    run = functools.partial(_all, function, any(isinstance(x, torch.Tensor) and x._is_view() for x in results))
    judged = functools.partial(_judged, info, samples, run, _observed(run, samples), has_values)
    found = judged(functools.partial(backend, options={"strict": True}))
    if found[0] == "refused" and (lenient := judged(backend))[0] in _FAILURES:
        found = lenient
    if found[0] in _FAILURES and judged(torch._dynamo.lookup_backend("aot_eager"))[0] == found[0]:
        return "fails without akgpy", found[1]
    return ("no work", "") if found[0] == "passed" and not watch.works else found


def check(name, dtype=torch.float32, *, most=None, gradients=False):
    """An operator's worst outcome, the reason, how many samples ran, and how many it has."""
    info = OPERATORS[name]
    if dtype not in info.supported_dtypes("cpu") or (gradients and not info.supports_autograd):
        return "no work", "", 0, 0
    torch.manual_seed(0)
    every = [((s.input, *s.args), s.kwargs) for s in info.sample_inputs("cpu", dtype, requires_grad=gradients)]
    samples = random.Random(0).sample(every, most) if most and len(every) > most else every
    worst, ran = ("no work", ""), 0
    with warnings.catch_warnings(action="ignore"):
        while ran < len(samples) and worst[0] in _MATCHES:
            some = samples[ran : ran + _SAMPLES_IN_A_GRAPH]
            worst = min(worst, _outcome(info, some), key=lambda pair: _WORST_FIRST.index(pair[0]))
            ran += len(some)
    return *worst, ran, len(every)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="operator")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare the gradients too")
    parser.add_argument("--most", type=int, help="run only so many samples of each operator, drawn with a seed")
    parser.add_argument("--results", type=Path)
    parser.add_argument("--update", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(OPERATORS):
        parser.error(f"there is no operator {min(unknown)}")
    logging.getLogger("akgpy").setLevel(logging.ERROR)
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    for name in options.names or [name for name in OPERATORS if name not in results]:
        start = time.process_time()
        results[name] = outcome, reason, ran, count = check(
            name, getattr(torch, options.dtype), most=options.most, gradients=options.gradients
        )
        print(
            f"{name}: {outcome}, {ran}/{count}, {time.process_time() - start:.1f} s {reason[:300]}", flush=True
        )
        if options.results:
            options.results.write_text(json.dumps(results, indent=0))
    passed = {
        name for name, (outcome, _, ran, count) in results.items() if outcome == "passed" and ran == count
    }
    print(dict(Counter(result[0] for result in results.values())), f"{len(passed)} passed with all samples")
    listed = set(PASSED.read_text().split()) if PASSED.exists() else set()
    lost = {name for name in listed & set(results) if results[name][0] != "passed"}
    if options.dtype != "float32" or options.gradients:
        lost = set()
    elif options.update:
        PASSED.write_text("".join(f"{name}\n" for name in sorted(listed - lost | passed)))
    if failed := sorted(lost | {name for name in results if results[name][0] in _FAILURES}):
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
