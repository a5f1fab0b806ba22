"""``akgpy tune``: its options, its table and its plot."""

import itertools
from collections.abc import Sequence

import click

from akgpy import search, words
from akgpy.cli.files import Extents, extents_option, kernel_graph, rewrite_option
from akgpy.cli.output import console, json_option, print_json, reports_errors, text
from akgpy.report.charts import Axis, Chart, Point, Series
from akgpy.rewrite.options import Rewrite
from akgpy.writing import require_other, write_text

_MOST_CURVES = 6
_BARS, _WIDTH = "▁▂▃▄▅▆▇█", 16


@click.command(short_help="Search for faster plans by measuring, into a database.")
@click.argument("path", metavar="FILE")
@click.option("--database", default="tuning.sqlite", show_default=True, metavar="FILE", help="Made if missing.")
@click.option("--trials", type=click.IntRange(min=1), metavar="N", help="Until it has N for the file [128].")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), metavar="S", help="For about S seconds.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=30, metavar="S", help="Per candidate."
)
@click.option("--seed", default=0, help="Of the search.")
@click.option("--hardware", default="host", metavar="NAME_OR_FILE", help="A CPU like this one, or an NPU.")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Use N threads, not all cores.")
@click.option("--plot", metavar="FILE.svg", help="Draw the best time against the trials.")
@extents_option
@rewrite_option
@json_option
@reports_errors
def tune(
    path: str,
    database: str,
    trials: int | None,
    seconds: float | None,
    timeout: float,
    seed: int,
    hardware: str,
    threads: int | None,
    plot: str | None,
    extents: Extents,
    rewrite: Rewrite,
    as_json: bool,
) -> None:
    """Measure other plans than the analytic one for an ONNX model or a composite file.

    The same command goes on where an earlier one stopped. akgpy run --database uses what was found.
    """
    if plot:
        require_other(plot, [path, database, hardware])
    graph = kernel_graph(path, extents)
    outcomes = search.tune(
        graph,
        database,
        trials=trials,
        seconds=seconds,
        timeout=timeout,
        seed=seed,
        hardware=hardware,
        threads=threads,
        rewrite=rewrite,
    )
    tried = [outcome for outcome in outcomes if outcome.trials]
    if plot:
        write_text(plot, _chart(graph.name, tried).svg())
    share = sum(x.weight * (x.winner.share if x.winner else 1) for x in outcomes) if outcomes else 1
    if as_json:
        print_json({"database": database, "share": share, "workloads": [*map(_record, outcomes)]})
        return
    rows = [
        ("weight", "trials", "failed", "best by trial", "time over analytic", "workload"),
        *map(_row, tried),
    ]
    console().print(text("\n".join(words.columns(rows))))
    counted = words.counted(sum(len(outcome.trials) for outcome in outcomes), "trial")
    console().print(text(f"{database} has {counted}; with it the graph should take {share:.1%} of its time"))


def _record(outcome: search.Outcome) -> dict[str, object]:
    return {
        "workload": outcome.workload,
        "title": outcome.title,
        "weight": outcome.weight,
        "statuses": [trial.status for trial in outcome.trials],
        "best_shares": outcome.best_shares,
        "winner": outcome.winner and {"share": outcome.winner.share, "trace": outcome.winner.trace},
    }


def _row(outcome: search.Outcome) -> tuple[str, ...]:
    best, least = outcome.best_shares, min(0.9, *outcome.best_shares)
    heights = ((best[k * len(best) // _WIDTH] - least) / (1 - least) for k in range(_WIDTH))
    return (
        f"{outcome.weight:.0%}",
        str(len(outcome.trials)),
        str(sum(trial.status != "timed" for trial in outcome.trials)),
        "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights),
        f"{outcome.winner.share:.1%}" if outcome.winner else "the analytic plan stays",
        outcome.title[:60],
    )


def _chart(name: str, outcomes: Sequence[search.Outcome]) -> Chart:
    series = []
    for outcome in outcomes[:_MOST_CURVES]:
        if seconds := next((trial.seconds for trial in outcome.trials if trial.seconds), None):
            steps = enumerate(itertools.pairwise([1.0, *outcome.best_shares]), 1)
            points = [Point(0, seconds), *(Point(k, share * seconds) for k, pair in steps for share in pair)]
            series.append(Series(outcome.title[:40], points, "line"))
    return Chart(f"Tuning {name}", Axis("trials", log=False), Axis("best time", words.duration), series)
