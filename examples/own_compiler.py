"""A toy compiler that takes its kernels, their order and their tiles from akgpy.

Its program is a list of assignments. It has a library routine that akgpy knows nothing about, and its
"code generator" only chains NumPy calls. Run it as ``python examples/own_compiler.py [HARDWARE]``.
"""

import sys

import networkx as nx
import numpy as np

import akgpy

INPUTS = {"x": (512, 256), "w": (256, 384), "b": (384,)}
PROGRAM = [
    ("h", "matmul", "x", "w"),
    ("biased", "add", "h", "b"),
    ("active", "relu", "biased"),
    ("spectrum", "fft_magnitude", "active"),
    ("mixed", "add", "active", "spectrum"),
    ("y", "softmax", "mixed"),
]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


#: The meaning of each operator that may be fused, and the routines that may not.
FUSIBLE = {"matmul": np.matmul, "add": np.add, "relu": lambda x: np.maximum(x, 0), "softmax": softmax}
LIBRARY = {"fft_magnitude": lambda x: np.abs(np.fft.fft(x, norm="forward"))}


def as_networkx():
    graph = nx.DiGraph()
    for name, shape in INPUTS.items():
        graph.add_node(name, shape=shape, dtype="float32")
    for name, operator, *operands in PROGRAM:
        if operator in LIBRARY:
            graph.add_node(name, opaque=True, shape=(512, 384), dtype="float32")
        else:
            graph.add_node(name, op=FUSIBLE[operator])
        graph.add_edges_from((source, name, {"operand": k}) for k, source in enumerate(operands))
    return graph


def run(plan, memory):
    """Each step sees only its inputs, and leaves only its outputs in memory."""
    lines = {name: ((FUSIBLE | LIBRARY)[operator], operands) for name, operator, *operands in PROGRAM}
    for step in plan.steps:
        local = {name: memory[name] for name in step.inputs}
        for name in step.nodes:
            function, operands = lines[name]
            local[name] = function(*(local[source] for source in operands))
        memory = memory | {name: local[name] for name in step.outputs}
    return memory["y"]


def main(hardware="a100"):
    plan = akgpy.fusion.fuse(as_networkx(), hardware)
    for step in plan.steps:
        print(step)
        for loops in step.loops:
            print(f"  tiles {loops.tiles.levels}")
    for (source, reader), decision in plan.reasons.items():
        print(f"{source} -> {reader}: {decision.outcome}. {decision.text}")
    rng = np.random.default_rng(0)
    y = run(plan, {name: rng.standard_normal(shape, np.float32) for name, shape in INPUTS.items()})
    print(f"y has the shape {y.shape}, and its first row sums to {y[0].sum():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
