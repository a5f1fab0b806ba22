"""How long ``fuse`` takes on graphs of 1,000 and 10,000 operators, each in a process that has planned nothing.

An operator is a tensor that the graph computes, so a softmax counts as five and a reshape as one.
"""

import argparse
import concurrent.futures
import multiprocessing
import random
import sys
import time

import akgpy
from akgpy import ops
from akgpy.ir.graph import Graph, reachable
from akgpy.ir.reducers import MAX, SUM
from akgpy.ops import statistics

SIZES = (1_000, 10_000)
MOST_SECONDS, MOST_RATIO = 10, 15


class Builder:
    def __init__(self):
        self.inputs, self.outputs, self.updates, self.known = [], [], [], set()

    def new(self, *shape):
        self.inputs.append(ops.placeholder(shape, "float32", f"x{len(self.inputs)}"))
        return self.inputs[-1]

    def count(self, *tensors):
        """The operators so far, with those that ``tensors`` need."""
        pending = list(tensors)
        while pending:
            if (tensor := pending.pop()).definition and tensor not in self.known:
                self.known.add(tensor)
                pending += tensor.operands
        return len(self.known)

    def graph(self, *outputs):
        return Graph(tuple(self.inputs), (*self.outputs, *outputs), tuple(self.updates))


def add(a, b):
    return ops.elementwise("add", a, b)


def mul(a, b):
    return ops.elementwise("mul", a, b)


def scaled(x, factor):
    return ops.pointwise(lambda value: value * factor, x)


def relu(x):
    return ops.elementwise("max", x, ops.full((), 0, x.dtype))


def linear(b, x, width):
    return add(ops.matmul(x, b.new(x.shape[-1], width)), b.new(width))


def norm(b, x):
    centred = ops.elementwise("sub", x, statistics.mean(x, [-1], keepdims=True))
    spread = statistics.mean(mul(centred, centred), [-1], keepdims=True)
    deviation = ops.elementwise("sqrt", ops.pointwise(lambda value: value + 1e-5, spread))
    return add(mul(ops.elementwise("div", centred, deviation), b.new(x.shape[-1])), b.new(x.shape[-1]))


def feed_forward(b, x):
    return add(x, linear(b, relu(linear(b, norm(b, x), 4 * x.shape[-1])), x.shape[-1]))


def chain(b, size):
    """Elementwise operators, one after another."""
    rng, x, others = random.Random(0), b.new(512, 1024), [b.new(512, 1024), b.new(1024), b.new(512, 1)]
    while b.count(x) < size:
        name = rng.choice(["add", "mul", "max", "sub", "tanh", "abs", "sigmoid"])
        x = ops.elementwise(name, x, *[rng.choice(others)] * (name in ("add", "mul", "max", "sub")))
    return b.graph(x)


def residual(b, size):
    """A residual MLP with layer norms."""
    x = b.new(256, 512)
    while b.count(x) < size:
        x = feed_forward(b, x)
    return b.graph(x)


def transformer(b, size):
    x, mask = b.new(4, 256, 512), b.new(4, 1, 1, 256)
    while b.count(x) < size:
        h = norm(b, x)
        q, k, v = (ops.transpose(ops.reshape(linear(b, h, 512), (4, 256, 8, 64)), (0, 2, 1, 3)) for _ in "qkv")
        scores = add(scaled(ops.matmul(q, ops.transpose(k, (0, 1, 3, 2))), 0.125), mask)
        heads = ops.transpose(ops.matmul(statistics.softmax(scores, [-1]), v), (0, 2, 1, 3))
        x = feed_forward(b, add(x, linear(b, ops.reshape(heads, x.shape), 512)))
    return b.graph(x)


def convolutions(b, size):
    """Bottleneck blocks in four stages, each of which halves the image."""

    def convolved(x, features, window, stride=1):
        rim = (window // 2,) * 2
        x = ops.pad(x, [(0, 0), rim, rim, (0, 0)], 0) if window > 1 else x
        x = ops.correlate(x, b.new(features, window, window, x.shape[-1]), (stride, stride), (1, 1))
        return add(mul(x, b.new(features)), b.new(features))

    x = b.new(4, 112, 112, 64)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        x = relu(convolved(x, 4 * width, 1, 2))
        while b.count(x) < size * stage // 4:
            x = relu(add(x, convolved(relu(convolved(relu(convolved(x, width, 1)), width, 3)), 4 * width, 1)))
    return b.graph(x)


def branches(b, size):
    """Towers that share one input and nothing else."""
    rng, x = random.Random(0), b.new(128, 256)
    while b.count(*b.outputs[-1:]) < size:
        hidden = ops.elementwise("tanh", linear(b, x, rng.choice([16, 32, 64, 96, 128])))
        b.outputs.append(statistics.softmax(linear(b, hidden, 10), [-1]))
    return b.graph()


def optimiser(b, size):
    """Adam in place. Every eighth pair of parameters also swaps its old values, which cannot be in place."""
    rng, rate = random.Random(0), b.new()
    while b.count(*(new for _, new in b.updates[-5:])) < size:
        shape = rng.choice([(768,), (3072,), (768, 768), (768, 3072), (3072, 768), (64, 64, 3, 3), (1000, 768)])
        weight, gradient, first, second = (b.new(*shape) for _ in range(4))
        mean = add(scaled(first, 0.9), scaled(gradient, 0.1))
        square = add(scaled(second, 0.999), scaled(mul(gradient, gradient), 0.001))
        step = ops.elementwise("div", mean, ops.pointwise(lambda x: x + 1e-8, ops.elementwise("sqrt", square)))
        b.updates += [
            (first, mean),
            (second, square),
            (weight, ops.elementwise("sub", weight, mul(rate, step))),
        ]
        if rng.random() < 1 / 8:
            left, right = b.new(768, 768), b.new(768, 768)
            b.updates += [(left, ops.transpose(right, (1, 0))), (right, ops.transpose(left, (1, 0)))]
    return b.graph()


def irregular(b, size):
    """A random graph of matrices, in which hardly anything repeats."""
    rng, extents = random.Random(0), (8, 24, 64, 100, 128, 256, 384, 1000)
    made, unread = [b.new(rng.choice(extents), rng.choice(extents)) for _ in range(8)], {}

    def like(shape):
        return next((t for t in rng.sample(made[-30:], 8) if t.shape == shape), None) or b.new(*shape)

    steps = [
        lambda x: ops.elementwise(rng.choice(["tanh", "exp", "abs", "neg", "sigmoid"]), x),
        lambda x: ops.elementwise(rng.choice(["add", "mul", "max", "sub"]), x, like(x.shape)),
        lambda x: ops.elementwise(rng.choice(["add", "mul"]), x, b.new(x.shape[1])),
        lambda x: add(x, ops.reduce(x, rng.choice([SUM, MAX]), [rng.randrange(2)], keepdims=True)),
        lambda x: ops.matmul(x, like((x.shape[1], rng.choice(extents)))),
        lambda x: ops.transpose(x, (1, 0)),
        lambda x: ops.reshape(x, x.shape[::-1]),
    ]
    while b.count(made[-1]) < size:
        (step,) = rng.choices(steps, [6, 6, 3, 2, 2, 1, 0.3])
        made.append(step(made[-min(len(made), 1 + int(rng.expovariate(0.4)))]))
        unread[made[-1]] = None
    read = {operand for tensor in reachable(unread) for operand in tensor.operands}
    return b.graph(*(tensor for tensor in unread if tensor not in read))


def tangle(b, size):
    """A random graph of elementwise operators and row sums on one shape, each of which reads recent results."""
    rng, made = random.Random(0), [b.new(256, 512) for _ in range(4)]
    while b.count(made[-1]) < size:
        x, other, choice = made[-1], rng.choice(made[-8:]), rng.random()
        if choice < 0.3:
            made.append(ops.elementwise(rng.choice(["tanh", "exp", "abs", "neg"]), x))
        else:
            other = ops.reduce(other, SUM, [1], keepdims=True) if choice > 0.95 else other
            made.append(ops.elementwise(rng.choice(["add", "mul", "max", "sub"]), x, other))
    return b.graph(made[-1])


KINDS = {
    f.__name__: f for f in (chain, residual, transformer, convolutions, branches, optimiser, tangle, irregular)
}


def measure(kind, size, hardware):
    """CPU seconds, kernels, and the plan's predicted seconds."""
    graph, chip, fuse = KINDS[kind](Builder(), size), akgpy.hwmodels.load(hardware), akgpy.fusion.fuse
    start = time.process_time()
    plan = fuse(graph, chip)
    return time.process_time() - start, len(plan.groups), plan.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"of {', '.join(KINDS)}; default: all")
    parser.add_argument("--hardware", default="host")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind {unknown.pop()!r}")
    print(f"{'CPU seconds':14}" + "".join(f"{size:>9,} kernels" for size in SIZES) + "   ratio")
    missed = []
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with concurrent.futures.ProcessPoolExecutor(1, **fresh) as pool:
        for kind in options.kinds or KINDS:
            small, large = (pool.submit(measure, kind, size, options.hardware).result() for size in SIZES)
            cells = "".join(f"{seconds:9.2f}{kernels:8}" for seconds, kernels, _ in (small, large))
            print(f"{kind:14}{cells}{large[0] / small[0]:8.1f}", flush=True)
            if large[0] >= MOST_SECONDS or large[0] > MOST_RATIO * small[0]:
                missed.append(kind)
    if missed:
        sys.exit(f"over {MOST_SECONDS} s or {MOST_RATIO} times as long: {', '.join(missed)}")


if __name__ == "__main__":
    main()
