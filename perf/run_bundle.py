"""Runs akgpy's bundles on a GPU, checks their results, and times them beside cuBLAS and PyTorch.

This file stands alone. It needs NumPy and CuPy, and PyTorch for the peers. A bundle holds code, both CUDA and
Python, so run only bundles that you trust.

The exit status is 0 if every result is right, 1 if a bundle is wrong or fails, and 2 if nothing can start.
"""

import argparse
import importlib
import json
import math
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

FORMAT, FORMAT_VERSION = "akgpy bundle", 1
OURS = "akgpy"
SHARED_BYTES_UNASKED = 48 * 1024


class BundleError(Exception):
    pass


class Bundle:
    """One program, with its arguments on the device. Each argument is an array of bytes."""

    def __init__(self, folder, cupy, cubin):
        """``cubin`` is a path for the compiled code, which CuPy may read at any time."""
        self.folder, self.cupy, self.record = folder, cupy, read_manifest(folder)
        record = self.record
        self.results = [*record["outputs"], *(record["inputs"][k] for k in record["updated"])]
        self.reference = arrays_in(folder / "reference.npz") if record["has_reference"] else None
        self.originals = [self._input(k, tensor["nbytes"]) for k, tensor in enumerate(record["inputs"])]
        self.inputs = [x.copy() if k in record["updated"] else x for k, x in enumerate(self.originals)]
        self.outputs = [cupy.empty(tensor["nbytes"], np.uint8) for tensor in record["outputs"]]
        stored = arrays_in(folder / "constants.npz")
        constants = [cupy.asarray(stored[f"constant{k}"]) for k in range(record["constants"])]
        kept, self.arena = (
            [cupy.empty(record[key], np.uint8)] if record[key] else [] for key in ("kept_bytes", "arena_bytes")
        )
        self.arguments = [*self.inputs, *self.outputs, *constants, *kept, *self.arena]
        source = (folder / "program.cu").read_text(encoding="utf-8")
        cubin.write_bytes(compiled_cubin(cupy, source, record["options"]))
        self.module = cupy.RawModule(path=str(cubin))
        self.functions = {}
        launches = [launch for kernel in record["setup"] + record["kernels"] for launch in kernel["launches"]]
        for launch in sorted(launches, key=lambda launch: launch["dynamic_bytes"]):
            function = self.functions[launch["function"]] = self.module.get_function(launch["function"])
            if launch["static_bytes"] + launch["dynamic_bytes"] > SHARED_BYTES_UNASKED:
                function.max_dynamic_shared_size_bytes = launch["dynamic_bytes"]
        self._run(self._prepared(record["setup"]))
        self.kernels = self._prepared(record["kernels"])

    def _input(self, number, nbytes):
        pattern = np.zeros(1, np.uint8) if self.reference is None else self.reference[f"pattern{number}"]
        return self.cupy.asarray(np.tile(pattern, -(-nbytes // max(1, pattern.size)))[:nbytes])

    def _prepared(self, kernels):
        def ready(launch):
            pointers = (self.arguments[p["argument"]].data.ptr + p["offset"] for p in launch["pointers"])
            sizes = (launch["blocks"],), (launch["threads"],)
            return (
                self.functions[launch["function"]],
                sizes,
                (*map(np.uint64, pointers),),
                launch["dynamic_bytes"],
            )

        return [([*map(ready, kernel["launches"])], kernel["checks"]) for kernel in kernels]

    def _run(self, kernels):
        for launches, checks in kernels:
            for function, sizes, pointers, dynamic_bytes in launches:
                function(*sizes, pointers, shared_mem=dynamic_bytes)
            for check in checks:
                at = check["witness"]
                (witness,) = (
                    self.arguments[at["argument"]][at["offset"] : at["offset"] + 8].get().view(np.int64)
                )
                if witness != self.record["passed"]:
                    raise BundleError(str(witness).join(self.record["checks"][check["number"]].rsplit("{}", 1)))

    def __call__(self):
        self._run(self.kernels)

    def restore(self):
        """Repeated updates would drift towards infinity."""
        for k in self.record["updated"]:
            self.inputs[k][...] = self.originals[k]

    def fault(self):
        """What is wrong. Only some answers are stored, so two runs on different rubbish must also agree."""
        first, second = self._fresh_results(0x00), self._fresh_results(0xFF)
        for k, (tensor, a, b) in enumerate(zip(self.results, first, second, strict=True)):
            if not np.array_equal(a, b):
                return f"result {k} differs between two runs, from byte {np.flatnonzero(a != b)[0]} on"
            if self.reference and (fault := self.mismatch(k, numbers(a, tensor["dtype"]))):
                return fault
        return None

    def _fresh_results(self, rubbish):
        self.restore()
        for block in self.outputs + self.arena:
            block.fill(rubbish)
        self()
        return [block.get() for block in (*self.outputs, *(self.inputs[k] for k in self.record["updated"]))]

    def mismatch(self, number, result, slack=1):
        places, want, allowed = (self.reference[f"{key}{number}"] for key in ("places", "values", "allowed"))
        have = result[places]
        with np.errstate(all="ignore"):
            if want.dtype.kind in "fc":
                is_same = (have == want.astype(have.dtype)) | (np.isnan(have) & np.isnan(want))
                distance = np.nan_to_num(np.abs(have - want), nan=np.inf, posinf=np.inf)
            else:
                have = have.astype(want.dtype)
                is_same = have == want
                distance = np.maximum(have, want).astype(np.uint64) - np.minimum(have, want).astype(np.uint64)
        wrong = np.flatnonzero(~is_same & (distance > slack * allowed))
        if not wrong.size:
            return None
        k = wrong[0]
        return (
            f"result {number}: {wrong.size} of {places.size} stored answers are missed; "
            f"element {places[k]} is {have[k]}, not {want[k]}"
        )


def read_manifest(folder):
    path = folder / "bundle.json"
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BundleError(f"{path.name} cannot be read: {error}") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise BundleError(f"{path.name} is not from akgpy build")
    if record.get("version") != FORMAT_VERSION:
        raise BundleError(
            f"{path.name} has version {record.get('version')!r}, and this script reads {FORMAT_VERSION}; "
            "take both from one release"
        )
    return record


def arrays_in(path):
    with np.load(path) as archive:
        return dict(archive)


def numbers(block, dtype):
    """A bfloat16 is the upper half of a float32."""
    if dtype == "bfloat16":
        return (block.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return block.view(dtype)


def compiled_cubin(cupy, source, options):
    """CuPy's own way from text to module always flushes subnormals to zero, so NVRTC is called directly."""
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "program.cu", (), ())
    try:
        nvrtc.compileProgram(
            program, [f"--gpu-architecture=sm_{cupy.cuda.Device().compute_capability}", *options]
        )
        cubin = nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        errors = [line for line in nvrtc.getProgramLog(program).splitlines() if "error" in line]
        raise BundleError(f"NVRTC rejects program.cu: {'; '.join(errors[:3])}") from None
    finally:
        nvrtc.destroyProgram(program)
    return cubin + b"\0"  # some releases of CuPy take the last byte for the end of a string, and drop it


def peers(bundle, torch):
    """The contenders that peer.py defines, on the bundle's own memory, and why any is left out."""
    defined = runpy.run_path(str(bundle.folder / "peer.py"), {"torch": torch, "inf": math.inf, "nan": math.nan})

    def tensor(block, record):  # PyTorch has no arithmetic on uint32
        dtype = getattr(torch, record["dtype"].replace("uint32", "int32"))
        return torch.from_dlpack(block).view(dtype).reshape(record["shape"] or [1])

    def disagreement(call):
        bundle.restore()
        results = [*call(), *(inputs[k] for k in bundle.record["updated"])]
        for k, result in enumerate(results if bundle.reference else ()):
            flat = (result.float() if result.dtype == torch.bfloat16 else result).reshape(-1).cpu().numpy()
            if fault := bundle.mismatch(k, flat, slack=4):  # they round more often
                return fault
        return None

    inputs = [*map(tensor, bundle.inputs, bundle.record["inputs"])]
    torch.compiler.reset()
    compiled = torch.compile(defined["kernel"], fullgraph=True, dynamic=False)
    calls = {"eager": lambda: defined["kernel"](*inputs), "torch.compile": lambda: compiled(*inputs)}
    if "cublas" in defined:
        outputs = [*map(tensor, bundle.outputs, bundle.record["outputs"])]
        calls["cuBLAS"] = lambda: defined["cublas"](*inputs, *outputs)
    left_out = {}
    for name, call in calls.items():
        try:
            left_out[name] = disagreement(call)
        except Exception as error:  # a peer's failure is not ours
            left_out[name] = described(error)
    left_out = {name: fault for name, fault in left_out.items() if fault}
    return {name: call for name, call in calls.items() if name not in left_out}, left_out


class Clock:
    """Times by events. Before each call a large fill empties the L2 cache, and gives the CPU a head start."""

    def __init__(self, cupy, rounds, flush_bytes):
        self.cupy, self.rounds, self.rubbish = cupy, rounds, cupy.empty(flush_bytes, np.uint8)

    def race(self, calls, before=lambda: None):
        """The median seconds of each call. They take turns, and the first round only warms up."""
        events = {name: [] for name in calls}
        for _ in range(self.rounds + 1):
            for name, call in calls.items():
                start, end = self.cupy.cuda.Event(), self.cupy.cuda.Event()
                before()
                self.rubbish.fill(0)
                start.record()
                call()
                end.record()
                events[name].append((start, end))
        self.cupy.cuda.Device().synchronize()
        elapsed = self.cupy.cuda.get_elapsed_time
        return {name: statistics.median(elapsed(*x) for x in pairs[1:]) / 1e3 for name, pairs in events.items()}

    def bandwidth(self):
        """The bytes per second, read and written, of a large copy."""
        source, target = self.rubbish.copy(), self.rubbish.copy()
        seconds = self.race({"copy": lambda: target.data.copy_from_device_async(source.data, source.nbytes)})
        return 2 * source.nbytes / seconds["copy"]


def measure(bundle, torch, clock):
    if fault := bundle.fault():
        return {"status": "wrong", "message": fault}
    others, left_out = peers(bundle, torch) if torch and (bundle.folder / "peer.py").is_file() else ({}, {})
    return {
        "status": "right" if bundle.reference else "ran",
        "built_for": bundle.record["hardware"],
        "argument_bytes": sum(tensor["nbytes"] for tensor in bundle.record["inputs"] + bundle.results),
        "seconds": clock.race({OURS: bundle} | others, bundle.restore),
        "left_out": left_out,
    }


def described(error):
    words = str(error) if isinstance(error, BundleError) else f"{type(error).__name__}: {error}"
    return " ".join(words.split())[:300]


def line(name, report, bandwidth):
    if "seconds" not in report:
        return f"{name}: {report['status']}: {report['message']}"
    ours = report["seconds"][OURS]
    parts = [f"{name}: {report['status']}, {ours * 1e6:.1f} us"]
    parts.append(f"{report['argument_bytes'] / ours / bandwidth:.0%} of a copy's bandwidth")
    parts += [f"{peer} {seconds / ours:.2f}x" for peer, seconds in report["seconds"].items() if peer != OURS]
    return ", ".join(parts) + "".join(
        f"; {peer} is left out: {why}" for peer, why in report["left_out"].items()
    )


def summary(reports):
    """For each peer, its time over ours."""
    ratios = {}
    for name, report in reports.items():
        for peer, seconds in report.get("seconds", {}).items():
            if peer != OURS:
                ratios.setdefault(peer, {})[name] = seconds / report["seconds"][OURS]
    return {
        peer: {
            "cases": len(cases),
            "median": statistics.median(cases.values()),
            "geometric_mean": statistics.geometric_mean(cases.values()),
            "worst": min(cases.values()),
            "worst_case": min(cases, key=cases.get),
        }
        for peer, cases in ratios.items()
    }


def show(words):
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in words), flush=True)


def start(parser, options):
    """CuPy, and PyTorch if there are to be peers."""
    try:
        cupy = importlib.import_module("cupy")
        torch = None if options.no_peers else importlib.import_module("torch")
    except ImportError as error:
        parser.error(f"{error}; install CuPy, and install PyTorch or pass --no-peers")
    try:
        cupy.cuda.Device().synchronize()
    except RuntimeError as error:
        parser.error(f"there is no CUDA device: {error}")
    if torch:
        if not torch.cuda.is_available():
            parser.error("this PyTorch has no CUDA; install one that has, or pass --no-peers")
        torch.set_grad_enabled(False)
        torch.set_default_device("cuda")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False  # as in akgpy
    return cupy, torch


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a bundle, or a folder of them")
    parser.add_argument("--rounds", type=int, default=30, help="of timing")
    parser.add_argument(
        "--flush-mib", type=int, default=256, help="written before each call; more than L2 holds"
    )
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy; needs no PyTorch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write all figures to this file")
    options = parser.parse_args(arguments)
    if min(options.rounds, options.flush_mib) < 1:
        parser.error("--rounds and --flush-mib must be at least 1")
    folders = []
    for given in options.folders:
        found = sorted(path.parent for path in given.rglob("bundle.json"))
        folders += found or parser.error(f"{given}: there is no bundle.json in or below it")
    cupy, torch = start(parser, options)

    clock = Clock(cupy, options.rounds, options.flush_mib * 2**20)
    device = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    bandwidth, reports = clock.bandwidth(), {}
    show(f"{device}: a copy moves {bandwidth / 1e9:.0f} GB/s; each ratio is the peer's time over ours")
    for folder in folders:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                report = measure(Bundle(folder, cupy, Path(scratch, "program.cubin")), torch, clock)
        except Exception as error:  # one bundle must not cost the whole run
            report = {"status": "failed", "message": described(error)}
        reports[str(folder)] = report
        show(line(folder, report, bandwidth))
    ratios = summary(reports)
    for peer, x in ratios.items():
        show(
            f"{peer} over {x['cases']} bundles: median {x['median']:.2f}x, geometric mean "
            f"{x['geometric_mean']:.2f}x, worst {x['worst']:.2f}x ({x['worst_case']})"
        )
    statuses = [report["status"] for report in reports.values()]
    show(", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)))
    if options.json:
        figures = {"device": device, "copy_bandwidth": bandwidth, "bundles": reports, "summary": ratios}
        options.json.write_text(json.dumps(figures, indent=2), encoding="utf-8")
    return int("wrong" in statuses or "failed" in statuses)


if __name__ == "__main__":
    sys.exit(main())
