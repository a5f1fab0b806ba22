"""Predicted against measured time, on the cases of the other benchmarks, with the host's speeds measured."""

import math
import statistics
from pathlib import Path

import numpy as np

import akgpy
import corpus
import harness
import layers
from akgpy.ir.samples import sample_inputs
from akgpy.report.charts import Axis, Chart, Point, Series
from akgpy.runtime.measuring import measured_host
from akgpy.words import duration
from contraction_cases import SUITES


def cases(options):
    """``(suite, name, graph, arguments, constants)``."""
    random = np.random.default_rng(0)

    def traced(suite, name, function, shapes, constants=()):
        arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
        return suite, name, akgpy.trace(function, *arrays), arrays, constants

    for row in corpus.subset(corpus.suite(corpus.index(options)), options):
        graph = corpus.graph_of(row)
        yield "real kernels", row["path"], graph, sample_inputs(graph), ()
    for layer, shapes in layers.SHAPES.items():
        yield traced("other", layer.__name__, layer, shapes)
    for suite, make in SUITES.items():
        for case in make()[:: options.every]:
            yield traced(
                "matmul" if suite == "layer" else suite, case.name, case.numpy, case.shapes, case.constants
            )


def measure(graph, inputs, **settings):
    program, arguments = akgpy.compile(graph, **settings), [harness.aligned(x) for x in inputs]
    updated = [graph.inputs.index(x) for x, _ in graph.updates]

    def restore():  # or repeated updates would drift towards infinity or subnormals
        for k in updated:
            np.copyto(arguments[k], inputs[k])

    return harness.race({harness.OURS: lambda: program(*arguments)}, 0.2, restore, rounds=3)[harness.OURS]


def summary(points):
    ratios = [point.y / point.x for point in points]
    errors = [abs(ratio - 1) for ratio in ratios]
    return {
        "cases": len(points),
        "median error": statistics.median(errors),
        "median ratio": statistics.median(ratios),
    }


def main():
    parser = harness.parser(__doc__)
    corpus.add_options(parser)
    parser.add_argument(
        "--hardware", metavar="FILE", help="from akgpy hw detect --measure; default: measure now"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    settings = {
        "hardware": akgpy.hwmodels.load(options.hardware or measured_host()),
        "threads": options.threads,
    }
    suites = {}
    for suite, name, graph, arguments, constants in cases(options):
        predicted = akgpy.fusion.fuse(graph, constants=constants, **settings).seconds
        measured = measure(graph, arguments, constants=constants, **settings)
        suites.setdefault(suite, []).append(Point(measured, predicted))
        print(
            f"{measured * 1e3:9.3f} ms, predicted {predicted / measured:5.2f} of that: {suite}: {name}",
            flush=True,
        )
    every = [point for points in suites.values() for point in points]
    figures = {suite: summary(points) for suite, points in (suites | {"all": every}).items()}
    for suite, found in figures.items():
        print(f"{suite}: " + ", ".join(f"{key} {value:.3g}" for key, value in found.items()))
    if options.plot:
        ends = [
            10 ** f(g(math.log10(point.x) for point in every)) for f, g in ((math.floor, min), (math.ceil, max))
        ]
        series = [Series(suite, points) for suite, points in suites.items()]
        series.append(Series("exact", [Point(end, end) for end in ends], "dashed"))
        chart = Chart(
            "Predicted against measured time", Axis("measured", duration), Axis("predicted", duration), series
        )
        options.plot.write_text(chart.svg())
    harness.finish(options, figures, {})


if __name__ == "__main__":
    main()
