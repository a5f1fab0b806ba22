"""Checks a pretrained ONNX model against ONNX Runtime, at several batch sizes and lengths, with padding.

It downloads Xenova/all-MiniLM-L6-v2 (90 MB) from the Hugging Face hub. The error is the largest difference,
as a share of the largest output, and must stay below 1e-3. With --time, both are also timed.
"""

import time

import numpy as np

import akgpy
import harness

MODEL = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
SHAPES = (1, 7), (2, 32), (3, 61), (8, 128), (1, 300)
TOLERANCE = 1e-3


def sentences(random, batch, length):
    """Random tokens. Each row ends at a place of its own, and is padded from there."""
    mask = (np.arange(length) < random.integers(length // 2 + 1, length, (batch, 1))).astype(np.int64)
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, length)) * mask,
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--time", action="store_true", help="also time both")
    options = parser.parse_args()
    harness.require("huggingface_hub", "onnxruntime")
    import huggingface_hub
    import onnxruntime

    path = huggingface_hub.hf_hub_download(*MODEL)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(path, settings)
    program = akgpy.compile(akgpy.load(path), threads=options.threads)

    random, figures, faults = np.random.default_rng(0), {}, {}
    for batch, length in SHAPES:
        name, feeds = f"{batch} x {length}", sentences(random, batch, length)
        arrays = [feeds[x.name] for x in session.get_inputs()]
        start = time.perf_counter()
        (ours,) = program(*arrays)
        first = time.perf_counter() - start
        (theirs,) = session.run(None, feeds)
        error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
        figures[name] = {"error": error, "first_call_seconds": first}
        print(
            f"{name}: error {error:.1e}, first call {first:.1f} s, compilations {program.compilations}",
            flush=True,
        )
        if ours.shape != theirs.shape or not error < TOLERANCE:
            faults[name] = f"the error is {error:.1e}"
        if options.time:
            contenders = {
                harness.OURS: lambda arrays=arrays: program(*arrays),
                "onnxruntime": lambda feeds=feeds: session.run(None, feeds),
            }
            figures[name]["seconds"] = times = harness.race(contenders, 2)
            print(harness.case_line(name, times))
    harness.finish(options, figures, faults)


if __name__ == "__main__":
    main()
