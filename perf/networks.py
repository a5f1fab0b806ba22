"""Eight whole networks through torch.compile: inference, a training step, and the time to compile them.

Inference meets Inductor with freezing, and ONNX Runtime. A training step is the loss, its gradients and a
compiled optimiser step, and meets Inductor. Each case has a process of its own, with empty caches.
"""

import concurrent.futures
import copy
import io
import multiprocessing
import os
import tempfile
import time
import warnings

import harness
from harness import OURS

MODES = ("inference", "training")
NAMES = ("transformer", "gpt", "bert", "wide_and_deep", "deepfm", "resnet50", "yolov3", "force_field")
DROPOUT, TRACKED_STEPS = 0.1, 20
TOLERANCE = 1e-3  # of the results' mean size
DRIFT = 0.02  # of how far eager PyTorch's loss moves, beyond the control's


def onnx_runtime(torch, case, threads):
    import onnxruntime

    model, feed = io.BytesIO(), {f"x{k}": x.numpy() for k, x in enumerate(case.inputs)}
    with warnings.catch_warnings(action="ignore"), torch.enable_grad():  # no_grad takes a path that ONNX lacks
        torch.onnx.export(
            case.model, case.inputs, model, input_names=list(feed), opset_version=20, dynamo=False
        )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.getvalue(), settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def inference(torch, case, backend):
    model = copy.deepcopy(case.model).eval()
    if backend != "eager":
        model = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
    return lambda: model(*case.inputs)


def training(torch, case, backend):
    """A call takes one step and gives its loss."""
    model = copy.deepcopy(case.model).train()
    optimiser = case.optimiser(model.parameters())

    def loss():
        return case.loss(model(*case.inputs), case.target)

    def update():
        optimiser.step()

    if backend != "eager":
        loss = torch.compile(loss, backend=backend, fullgraph=True, dynamic=False)
        update = torch.compile(update, backend=backend, dynamic=False)

    def step():
        optimiser.zero_grad()
        value = loss()
        value.backward()
        update()
        return value.item()

    return step


def built(torch, name, dropout):
    from network_cases import NETWORKS

    torch.manual_seed(0)
    return NETWORKS[name](dropout)


def first_calls(torch, make, case, backends, count):
    """Each back end's call, and the time that its first ``count`` calls take beyond as many later ones."""
    calls, compiling = {}, {}
    for backend in backends:
        small = torch.compile(lambda x: x.sin().sum(), backend=backend)
        small(torch.ones(99))  # imports, and Inductor's probes of the C++ compiler, stay off the clock
        calls[backend], marks = make(torch, case, backend), [time.perf_counter()]
        for _ in range(2):
            for _ in range(count):
                calls[backend]()
            marks.append(time.perf_counter())
        compiling[backend] = 2 * marks[1] - marks[0] - marks[2]
    return calls, compiling


def drift(torch, name):
    """The greatest distance from eager PyTorch's loss, over its range. Dropout is off, as masks differ.

    Training can amplify rounding. The control is eager PyTorch itself, with its inputs moved by one last bit.
    """
    cases = [built(torch, name, 0) for _ in range(3)]
    for x in cases[2].inputs:
        if x.is_floating_point():
            x.data = torch.nextafter(x.data, x.data + torch.randn_like(x))
    steps = [training(torch, *pair) for pair in zip(cases, ("eager", OURS, "eager"), strict=True)]
    eager, ours, moved = ([step() for _ in range(TRACKED_STEPS)] for step in steps)
    distance, control = (
        max(abs(a - b) for a, b in zip(losses, eager, strict=True)) / (max(eager) - min(eager))
        for losses in (ours, moved)
    )
    if not distance <= control + DRIFT:
        raise ValueError(f"the losses {ours} do not track {eager}")
    return {"drift": distance, "control": control, "losses": ours}


def measure(name, mode, options):
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(options.threads)
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(mode == "inference"))
    torch = harness.start_torch(options.threads)
    import akgpy

    torch.set_grad_enabled(mode == "training")
    case, backends = built(torch, name, DROPOUT), [OURS] + ["inductor"] * (not options.no_peers)
    # An optimiser's first step makes its state, and Dynamo may trace the second anew.
    make, count = (inference, 1) if mode == "inference" else (training, 2)
    calls, compiling = first_calls(torch, make, case, backends, count)
    report = akgpy.torch_report()
    share = sum(graph.arithmetic_in_kernels for graph in report) / sum(graph.arithmetic for graph in report)
    if mode == "inference":
        case.model.eval()
        calls |= {} if options.no_peers else {"onnxruntime": onnx_runtime(torch, case, options.threads)}
        expected = case.model(*case.inputs)
        for contender, call in calls.items():
            if fault := harness.disagreement([call()], [expected], TOLERANCE):
                raise ValueError(f"{contender} disagrees with eager PyTorch: {fault}")
    record = {"seconds": harness.race(calls, options.seconds), "compile_seconds": compiling, "share": share}
    if options.profile:
        with akgpy.profile() as profile:
            for _ in range(5):
                calls[OURS]()
        print(profile, flush=True)
    return record | (drift(torch, name) if mode == "training" else {})


def measured_or_fault(name, mode, options):
    """Not every error can be sent to another process."""
    try:
        return measure(name, mode, options)
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from None


def in_own_process(name, mode, options):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AKGPY_CACHE_DIR"] = os.path.join(folder, OURS)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = options.inductor_cache or os.path.join(folder, "inductor")
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measured_or_fault, name, mode, options).result()


def line(name, record):
    compiling = ", ".join(
        f"{backend} {seconds:.1f} s" for backend, seconds in record["compile_seconds"].items()
    )
    tracking = "; the loss is within {drift:.1e} of eager's range, the control {control:.1e}"
    tracking = tracking.format_map(record) if "drift" in record else ""
    speed = harness.case_line(name, record["seconds"])
    return f"{speed}: {record['share']:.1%} ours; compiled by {compiling}{tracking}"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NETWORK")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seconds", type=float, default=10, help="of timing per case")
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy")
    parser.add_argument("--profile", action="store_true", help="also list the time of each of our kernels")
    parser.add_argument("--inductor-cache", metavar="FOLDER", help="keep it there; a second run is not cold")
    options = parser.parse_args()
    harness.require("torch", "transformers", *(() if options.no_peers else ("onnx", "onnxruntime")))

    figures, faults = {}, {}
    for mode in options.modes:
        print(f"\n{mode}: our time, peers' over ours, our share of the arithmetic, and compile times")
        records = {}
        for name in options.only:
            try:
                records[name] = in_own_process(name, mode, options)
            except Exception as error:  # reported at the end, so that one case does not cost the whole run
                faults[f"{mode}: {name}"] = f"{type(error).__name__}: {error}"[:1000]
                continue
            print(line(name, records[name]), flush=True)
        summary = harness.summarise({name: record["seconds"] for name, record in records.items()}, worst=2)
        figures[mode] = {"cases": records, "summary": summary}
    harness.finish(options, figures, faults)


if __name__ == "__main__":
    main()
