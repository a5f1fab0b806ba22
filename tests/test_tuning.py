"""The search, its bench and its database. What must not depend on timing runs on the NPU's simulator."""

import contextlib
import json
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client

import akgpy
from akgpy import AkgError
from akgpy.cli import main
from akgpy.runtime import cache
from akgpy.search import measuring, on_nests, tune
from akgpy.search.bench import Result
from pairwise import assert_same, whole

A, B = whole(256, 320, dtype=np.float16), whole(320, 208, dtype=np.float16) / np.float16(8)
NPU = {"hardware": "ascend910"}
LAYER_NORM = str(Path(__file__).parents[1] / "examples" / "bias_layer_norm.json")


@pytest.fixture
def database(tmp_path):
    return tmp_path / "tuning ?#%.sqlite"


def product():
    return akgpy.trace(np.matmul, A, B)


def rows(database, table="trials"):
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection:
        return connection.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()


def simulated_seconds(program):
    return sum(kernel.timeline.seconds for kernel in program.kernels)


@pytest.fixture
def scripted(monkeypatch):
    """The bench gives way to a function from a job to its shares in each round."""

    def install(shares):
        monkeypatch.setattr(measuring.Here, "measure", lambda _, job: Result("timed", shares(job), 1e-3))

    return install


def test_a_seeded_search_is_reproducible_and_its_winner_is_used(tmp_path):
    (straight,) = tune(product(), tmp_path / "a", trials=24, **NPU)
    tune(product(), tmp_path / "b", trials=13, **NPU)
    (resumed,) = tune(product(), tmp_path / "b", trials=24, **NPU)
    assert rows(tmp_path / "a") == rows(tmp_path / "b")
    assert len({json.dumps(trial.trace) for trial in straight.trials if trial.status == "timed"}) == 24
    assert straight.winner == resumed.winner
    tuned, analytic = (
        akgpy.compile(product(), simulate=True, database=x, **NPU) for x in (tmp_path / "a", None)
    )
    assert simulated_seconds(tuned) == pytest.approx(straight.winner.share * simulated_seconds(analytic))
    assert straight.winner.share == min(straight.best_shares) < 0.98
    assert_same(tuned(A, B), (A.astype(np.float32) @ B).astype(np.float16))


def test_seeds_differ(tmp_path, scripted):
    scripted(lambda job: [1.0])
    first, second = (tune(product(), tmp_path / str(seed), trials=8, seed=seed)[0] for seed in (0, 1))
    assert [x.trace for x in first.trials] != [x.trace for x in second.trials]


@pytest.mark.parametrize(
    ("again", "wins"),
    [([1.0] * 27, False), ([0.99] * 27, False), ([0.5, 0.6, 1.1] * 9, False), ([0.9] * 27, True)],
)
def test_luck_never_replaces_the_analytic_plan(database, scripted, again, wins):
    scripted(lambda job: again if job.confirming else [0.5])
    (outcome,) = tune(product(), database, trials=8)
    assert (outcome.winner is not None) == wins
    sources = [[x.source for x in akgpy.compile(product(), database=own).kernels] for own in (database, None)]
    assert (sources[0] != sources[1]) == wins


@pytest.mark.parametrize("analytic", [True, False])
def test_the_search_learns_what_the_model_does_not_know(database, scripted, analytic):
    """On this imagined machine, all that counts is that the innermost tile has few terms."""

    def shares(job):
        wished = [size for wish in job.steering.wishes.values() for _, axis, size in wish.sizes if axis == 1]
        return [0.5 + 0.5 * min([320, *wished]) / 320]

    scripted(shares)
    (outcome,) = tune(product(), database, trials=48, analytic=analytic)
    assert np.median([trial.share for trial in outcome.trials[-16:]]) < 0.6


def test_the_budget_follows_the_weights(database, scripted):
    def network(x, wide, narrow):
        for _ in range(4):
            x = np.tanh(x @ x / 256 + wide)  # which no slices can join
        return np.tanh(np.tanh(x.T @ narrow).T @ x)

    scripted(lambda job: [0.9] * 27)
    arrays = whole(256, 256), whole(256, 256) / 16, whole(256, 64) / 16
    graph = akgpy.trace(network, *arrays)
    outcomes = tune(graph, database, trials=80)
    assert len(outcomes) > 1
    assert sum(len(outcome.trials) for outcome in outcomes) == 80
    assert sum(outcome.weight for outcome in outcomes) == pytest.approx(1)
    assert all(abs(len(outcome.trials) - 80 * outcome.weight) <= 8 for outcome in outcomes)
    tuned, analytic = (akgpy.compile(graph, database=own) for own in (database, None))
    assert {x.source for x in tuned.kernels}.isdisjoint([analytic.kernels[1].source])
    np.testing.assert_allclose(tuned(*arrays)[0], network(*arrays), atol=1e-2)


def test_a_winner_that_loses_later_is_withdrawn(database, scripted):
    for share, wins in ((0.9, True), (1.5, False), (0.8, True)):
        scripted(lambda job, share=share: [share] * 27)
        (outcome,) = tune(product(), database, trials=2)
        assert (outcome.winner and outcome.winner.share) == (share if wins else None)
        assert bool(akgpy.compile(product(), database=database)._dense.steering) == wins


def test_a_winner_steers_no_other_kernel_with_the_same_loops(database, scripted):
    def network(x):
        for step in (np.add, np.subtract, np.add, np.subtract, np.add):
            x = step(x @ x, 1)
        return x

    first = []
    scripted(lambda job: [0.8 if (first.append(job.key) or first[0]) == job.key else 1.5] * 27)
    graph = akgpy.trace(network, whole(200, 200))
    assert sum(outcome.winner is not None for outcome in tune(graph, database, trials=24)) == 1
    tuned, analytic = (akgpy.compile(graph, database=own).kernels for own in (database, None))
    changed = [ours.tiles != theirs.tiles for ours, theirs in zip(tuned, analytic, strict=True)]
    assert any(changed) and not any(changed[1::2])


def test_kernels_are_measured_on_the_graphs_own_integers(database, scripted):
    edges = akgpy.gnn.graph(np.random.default_rng(0).integers(0, 300, (2, 3000)), nodes=300)

    def network(x, w):
        for _ in range(5):
            x = akgpy.gnn.aggregate(edges, x) @ w
        return x

    values = []
    scripted(lambda job: values.extend(job.subject.values.values()) or [1.0])
    tune(akgpy.trace(network, whole(300, 32), whole(32, 32)), database, trials=8)
    starts = [x for x in values if x.shape == (301,)]
    assert starts and all(x[0] == 0 and (np.diff(x) >= 0).all() for x in starts)


def test_computed_subscripts_need_real_arguments(database):
    arrays = [whole(100, 64), np.arange(10), np.arange(10)]
    graph = akgpy.trace(lambda x, r, c: x[r * 10 + c] + 1, *arrays)
    with pytest.raises(AkgError, match=r"out of range.*inputs="):
        tune(graph, database, trials=1)
    assert tune(graph, database, trials=1, inputs=arrays, timeout=1e10)[0].trials[0].status == "timed"


@pytest.mark.parametrize("size", [np.int64(48), -8, 7.5])
def test_sizes_in_rules_are_positive_whole_numbers(database, scripted, size):
    scripted(lambda job: [1.0])
    rule = on_nests(lambda nest: nest.set_tile("l1", "i1", nest.choice("some", [1]) and size))
    with (
        contextlib.nullcontext() if size == 48 else pytest.raises(AkgError, match="whole numbers of 1 or more")
    ):
        assert tune(product(), database, trials=1, rules=[rule], hardware="avx2")[0].trials


def test_a_budget_of_seconds_ends(database, scripted):
    scripted(lambda job: time.sleep(0.05) or [1.0])
    assert len(tune(product(), database, seconds=0.5)[0].trials) <= 11


FAULTY = """
import os, signal, sys, time
from akgpy.search import bench

real, results = bench.Bench.measure, bench.Bench._results

def measure(self, steering, confirming):
    with open(sys.argv[1], "a") as log:
        log.write(".")
        number = log.tell()
    if number == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if number == 2:
        time.sleep(3600)
    if number == 3:
        raise ValueError("it cannot be built")
    if number == 4:
        bench.Bench._results = lambda *given: [x + (x == x.max()) * x for x in results(*given)]
    return real(self, steering, confirming=confirming)

bench.Bench.measure = measure
bench.serve()
"""


def test_faulty_candidates_are_recorded_and_skipped(database, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "COMMAND", (sys.executable, "-c", FAULTY, str(tmp_path / "log")))
    ask = measuring.Here._ask

    def impatient(self, message, timeout):
        is_hanging = isinstance(message, tuple) and len(message) == 2 and len(rows(database)) == 1
        return ask(self, message, 1 if is_hanging else timeout)

    monkeypatch.setattr(measuring.Here, "_ask", impatient)
    (outcome,) = tune(product(), database, trials=5, timeout=300)
    assert [trial.status for trial in outcome.trials] == ["crashed", "timed out", "failed", "wrong", "timed"]
    assert "elements are wrong" in outcome.trials[3].note
    assert outcome.winner is None or outcome.winner.trace == outcome.trials[4].trace


TUNER = """
import sys, numpy as np, akgpy
from akgpy.runtime.database import Database
from akgpy.search import measuring, bench

measuring.Here.measure = lambda *_: bench.Result("timed", [1.0], 1e-3)
add = Database.add
Database.add = lambda self, key, record: (add(self, key, record._replace(note=sys.argv[2])), print(flush=True))
graph = akgpy.trace(np.matmul, *np.ones((2, 320, 320), np.float16))
akgpy.search.tune(graph, sys.argv[1], trials=10_000, seed=len(sys.argv[2]), hardware="ascend910")
"""


def test_two_tuners_that_are_killed_lose_no_finished_trial(database):
    finished = {"a": 0, "bb": 0}
    tuners = {
        x: subprocess.Popen([sys.executable, "-c", TUNER, database, x], stdout=subprocess.PIPE)
        for x in finished
    }
    for name, tuner in tuners.items():
        with tuner:
            try:
                finished[name] = len([tuner.stdout.readline() for _ in range(11)])
            finally:
                tuner.kill()
            finished[name] += len(tuner.stdout.readlines())
    notes = [row[-1] for row in rows(database)]
    assert all(count <= notes.count(name) <= count + 1 for name, count in finished.items())


def test_workers_measure(tmp_path):
    with Client(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as client:
        tune(product(), tmp_path / "there", trials=4, client=client, **NPU)
    tune(product(), tmp_path / "here", trials=4, **NPU)
    assert rows(tmp_path / "there") == rows(tmp_path / "here")


def test_records_of_others_are_kept_and_not_used(database, scripted, monkeypatch, caplog):
    scripted(lambda job: [0.9] * 27)
    tune(product(), database, trials=4, threads=2)
    assert akgpy.compile(product(), database=database, threads=2)._dense.steering
    assert not caplog.text
    assert not akgpy.compile(product(), database=database, threads=1)._dense.steering
    assert "for other hardware, threads or releases" in caplog.text
    monkeypatch.setattr(cache, "_toolchain", lambda: "a later release")
    assert not akgpy.compile(product(), database=database, threads=2)._dense.steering
    tune(product(), database, trials=4, threads=2)
    assert len(rows(database)) == 8


def test_bad_databases(database, tmp_path, scripted):
    scripted(lambda job: [0.9] * 27)
    tune(product(), database, trials=1)
    changes = {
        "format version 2": "PRAGMA user_version = 2",
        "another program's": "PRAGMA application_id = 5",
        "a record is damaged": "UPDATE winners SET steering = '{'",
        "whole numbers of 1": """UPDATE winners SET steering = '{"places": {}, "shapes": {"a": [0]}}'""",
    }
    for number, (message, change) in enumerate(changes.items()):
        (path := tmp_path / str(number)).write_bytes(database.read_bytes())
        with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute(change)
        with pytest.raises(AkgError, match=message):
            akgpy.compile(product(), database=path)
    (notes := tmp_path / "notes").write_text("my notes\n" * 100)
    for path, message in ((notes, "not a database"), (tmp_path, "cannot be used"), (3, "must be the path")):
        with pytest.raises(AkgError, match=message):
            tune(product(), path)
    assert notes.read_text() == "my notes\n" * 100
    with pytest.raises(AkgError, match="no such tuning database"):
        akgpy.compile(product(), database=tmp_path / "missing")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials must be a positive whole number"),
        ({"seconds": float("nan")}, "seconds must be a positive number"),
        ({"seed": "x"}, "seed must be a whole number"),
        ({"hardware": "a100"}, "is a GPU"),
        ({"client": 3}, "client must be"),
        ({"rules": None}, "rules must be a list"),
        ({"inputs": [A]}, "a list of the 2 arguments"),
        ({"inputs": [A, A]}, r"inputs\[1\]: expected the shape"),
    ],
)
def test_bad_options(database, options, message):
    with pytest.raises(AkgError, match=message):
        tune(product(), database, **options)
    assert not database.exists()


def test_the_command(database, tmp_path):
    given = [LAYER_NORM, "--database", str(database)]
    result = CliRunner().invoke(main, ["tune", *given, "--trials", "3", "--plot", str(tmp_path / "best.svg")])
    assert result.exit_code == 0, result.output
    assert "has 3 trials" in result.output
    assert "polyline" in (tmp_path / "best.svg").read_text()
    result = CliRunner().invoke(main, ["tune", *given, "--trials", "4", "--json"])
    assert json.loads(result.output)["workloads"][0]["statuses"] == ["timed"] * 4
    assert CliRunner().invoke(main, ["run", *given, "--check"]).exit_code == 0
    assert CliRunner().invoke(main, ["tune", str(tmp_path / "missing.json")]).exit_code == 2
    assert CliRunner().invoke(main, ["tune", *given, "--plot", str(database)]).exit_code == 2
    assert len(rows(database)) == 4
