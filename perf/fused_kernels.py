"""Real fused kernels: akgpy against torch.compile (Inductor), eager PyTorch and a stream of the same bytes.

corpus.suite states the rule that chooses the kernels. Inductor takes some minutes to compile them the
first time, and keeps the result in the user's cache folder.
"""

import numpy as np

import akgpy
import corpus
import harness
import torch_source
from akgpy.ir import dtypes
from akgpy.ir.samples import sample_inputs
from harness import OURS


def peers(torch, row, arguments):
    tensors = [torch_source.argument(x, torch) for x in arguments]
    eager = torch_source.function(row["file"], torch)
    compiled = harness.inductor(torch, eager)
    return {"inductor": lambda: compiled(*tensors), "eager": lambda: eager(*tensors)}


def measure(row, torch, options):
    """Each contender's time on one kernel. They all work on the same arrays."""
    graph = corpus.graph_of(row)
    inputs = sample_inputs(graph)
    arguments = [harness.aligned(x) for x in inputs]
    updated = [graph.inputs.index(x) for x, _ in graph.updates]

    def restore():  # or repeated updates would drift towards infinity or subnormals
        for k in updated:
            np.copyto(arguments[k], inputs[k])

    def results(call):
        restore()
        return [*call(), *(arguments[k].copy() for k in updated)]

    program = akgpy.compile(graph, threads=options.threads)
    contenders = {OURS: lambda: program(*arguments)}
    if torch:
        ours = results(contenders[OURS])
        tolerance = 2e-2 if any(dtypes.is_half(x.dtype) for x in graph.tensors) else 1e-3
        for name, call in peers(torch, row, arguments).items():
            if fault := harness.disagreement(ours, results(call), tolerance):
                raise ValueError(f"{name} disagrees: {fault}")
            contenders[name] = call
        written = sum(x.nbytes for x in ours)
        contenders["stream"] = harness.stream(torch, max(int(row["bytes_touched"]) - written, 0), written)
    return harness.race(contenders, options.seconds * len(contenders) / 4, restore)


def main():
    parser = harness.parser(__doc__)
    corpus.add_options(parser)
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing per kernel, with all peers")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-peers", action="store_true", help="time only akgpy; needs no PyTorch")
    mode.add_argument("--warm", action="store_true", help="only fill Inductor's cache")
    mode.add_argument("--list", action="store_true", help="only name the kernels")
    options = parser.parse_args()
    rows = corpus.subset(corpus.suite(corpus.index(options)), options)
    if options.list:
        for row in rows:
            print(f"{int(row['bytes_touched']) / 2**20:6.1f} MiB  {row['path']}")
        return
    torch = None
    if not options.no_peers:
        harness.require("torch")
        torch = harness.start_torch(options.threads)

    cases, faults = {}, {}
    for row in rows:
        name = row["path"]
        try:
            if options.warm:
                peers(torch, row, sample_inputs(corpus.graph_of(row)))["inductor"]()
            else:
                cases[name] = measure(row, torch, options)
        except Exception as error:  # reported at the end, so that one kernel does not cost the whole run
            faults[name] = f"{type(error).__name__}: {error}"[:300]
        print(harness.case_line(name, cases[name]) if name in cases else name, flush=True)
    harness.finish(options, {"seconds": cases, "summary": harness.summarise(cases)}, faults)


if __name__ == "__main__":
    main()
