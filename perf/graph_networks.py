"""Two-layer GCN, GAT and GraphSAGE on Cora and on a power-law graph, against PyTorch Geometric at its best.

PyTorch Geometric gets the graph as a list that is sorted by target, and as CSR, each eager and under Inductor
with freezing. Its self loops and GCN's normalisation are made beforehand. All four are checked against ours and
timed briefly, and the quickest then takes turns with ours, with rewriting off, basic, and searched without and
with the graph rules.
"""

import functools
import os
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import akgpy
import harness
from akgpy import gnn
from akgpy.rewrite.records import Derivation, Effort
from harness import OURS

HIDDEN, HEADS, PER_HEAD = 16, 8, 8
PEER = "PyTorch Geometric"


@dataclass
class Data:
    edges: np.ndarray
    features: np.ndarray
    classes: int


def cora(options):
    with np.load(options.data / "cora" / "cora.npz") as stored:
        edges = gnn.from_csr(stored["indptr"], stored["indices"]).edges
        return Data(edges, harness.aligned(stored["features"].astype(np.float32)), 7)


def power_law(options, nodes=250_000, edges=5_000_000, exponent=2.5):
    """Chung and Lu's model: both ends of an edge are drawn in proportion to the nodes' expected degrees."""
    random = np.random.default_rng(0)
    shares = np.cumsum(random.permutation(np.arange(1, nodes + 1) ** (-1 / (exponent - 1))))
    ends = np.searchsorted(shares, random.uniform(0, shares[-1], (2, edges)))
    return Data(ends, harness.aligned(random.standard_normal((nodes, 64), np.float32)), 10)


def weights_of(model, data):
    """The arguments of each layer, after the graph and the features."""
    random, inputs, classes = np.random.default_rng(1), data.features.shape[1], data.classes
    shapes = {
        "gcn": [[(a, b), (b,)] for a, b in ((inputs, HIDDEN), (HIDDEN, classes))],
        "sage": [[(a, b), (a, b), (b,)] for a, b in ((inputs, HIDDEN), (HIDDEN, classes))],
        "gat": [
            [(a, heads * b), (heads, b), (heads, b), (heads * b,)]
            for a, heads, b in ((inputs, HEADS, PER_HEAD), (HEADS * PER_HEAD, 1, classes))
        ],
    }[model]
    return [[random.standard_normal(s, np.float32) * s[0] ** -0.5 for s in layer] for layer in shapes]


def network(model):
    layer = getattr(gnn, model)

    def two_layers(graph, x, weights):
        h = layer(graph, x, *weights[0])
        h = np.where(h > 0, h, np.expm1(h)) if model == "gat" else np.maximum(h, 0)
        return layer(graph, h, *weights[1])

    return two_layers


def peer_network(torch, model, weights):
    from torch_geometric import nn

    def layer(weight, *rest):
        if model == "gcn":
            made = nn.GCNConv(*weight.shape, normalize=False)
            parameters = made.lin.weight.T, made.bias
        elif model == "sage":
            made = nn.SAGEConv(*weight.shape)
            parameters = made.lin_l.weight.T, made.lin_r.weight.T, made.lin_l.bias
        else:
            made = nn.GATConv(len(weight), *rest[0].shape[::-1], add_self_loops=False)
            parameters = made.lin.weight.T, made.att_src, made.att_dst, made.bias
        for parameter, values in zip(parameters, (weight, *rest), strict=True):
            parameter.copy_(torch.from_numpy(values))
        return made

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = (layer(*arguments) for arguments in weights)

        def forward(self, x, *graph):
            h = self.first(x, *graph)
            return self.second(torch.nn.functional.elu(h) if model == "gat" else h.relu(), *graph)

    return Network().eval()


def peers(torch, model, data, weights):
    """Each way to run it, as a function that sets that up."""
    from torch_geometric import utils
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    x, edges, values = torch.from_numpy(data.features), torch.from_numpy(data.edges), None
    if model == "gcn":
        edges, values = gcn_norm(edges, None, len(x))
    elif model == "gat":
        edges, _ = utils.add_self_loops(utils.remove_self_loops(edges)[0], num_nodes=len(x))
    edges, values = utils.sort_edge_index(edges, values, len(x), sort_by_row=False)
    pointers = torch.searchsorted(edges[1], torch.arange(len(x) + 1))
    integer = torch.int64 if model == "gat" else torch.int32  # which its products take without a copy
    entries = torch.ones(edges.shape[1]) if values is None else values
    matrix = torch.sparse_csr_tensor(pointers.to(integer), edges[0].to(integer), entries, (len(x), len(x)))
    eager = peer_network(torch, model, weights)

    def compiled():
        torch.compiler.reset()
        return torch.compile(eager, dynamic=False)  # Dynamo leaves the parts with a sparse tensor to eager mode

    for form, graph in (("CSR", [matrix]), ("list", [edges] if values is None else [edges, values])):
        yield f"{form}, eager", functools.partial(eager, x, *graph)
        yield f"{form}, compiled", functools.partial(compiled(), x, *graph)


def seconds_of(call):
    """The least time of as many calls as fit half a second."""
    times, deadline = [], time.perf_counter() + 0.5
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def check(name, got, expected):
    if fault := harness.disagreement([got], [expected], 2e-5):
        raise ValueError(f"{name} disagrees: {fault}")


def show_search(name, program):
    findings = program._dense.plan.findings
    sizes = [f"{found.states} states of {found.method}" for found in findings if isinstance(found, Effort)]
    rules = dict.fromkeys(
        step.rule for found in findings if isinstance(found, Derivation) for step in found.steps
    )
    print(f"    {name}: {'; '.join([*sizes, *rules]) or 'no change'}")
    return {"sizes": sizes, "rules": list(rules)}


def measure(model, data, graph, torch, options):
    modes = {"off": "none", OURS: "basic"}
    if not options.no_search:
        modes |= {"search without graph rules": akgpy.Search(without=["graphs"]), "search": "search"}
    weights, calls, record = weights_of(model, data), {}, {"rewrites": {}, "peers": {}}
    for name, mode in modes.items():
        jitted = akgpy.jit(network(model), threads=options.threads, constants=["weights"], rewrite=mode)
        calls[name] = functools.partial(jitted, graph, data.features, weights)
        if mode != "none":
            program = jitted.program(graph, data.features, weights)
            record["rewrites"][name] = show_search("basic" if name == OURS else name, program)
    ours = calls[OURS]()
    for name, call in calls.items():
        check(name, call(), ours)
    if torch:
        for name, call in peers(torch, model, data, weights):
            check(name, ours, call())
            record["peers"][name] = seconds_of(call)
        print("    " + "; ".join(f"{name} {time * 1e3:.3f} ms" for name, time in record["peers"].items()))
        best = min(record["peers"], key=record["peers"].get)
        calls[PEER] = next(call for name, call in peers(torch, model, data, weights) if name == best)
        calls[PEER]()
    return record | {"seconds": harness.race(calls, options.seconds, rounds=options.rounds)}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder that has cora/")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="only cases whose name holds one of these")
    parser.add_argument("--seconds", type=float, default=4, help="of timing per case")
    parser.add_argument("--rounds", type=int, default=5, help="of turns per case")
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy")
    parser.add_argument("--no-search", action="store_true", help="leave out rewrite='search'")
    options = parser.parse_args()
    torch = None
    if not options.no_peers:
        harness.require("torch", "torch_geometric")
        os.environ["TORCHINDUCTOR_FREEZING"] = "1"
        warnings.filterwarnings("ignore", "Sparse")
        torch = harness.start_torch(options.threads)

    records, faults = {}, {}
    for make in (cora, power_law):
        names = {model: f"{model} on {make.__name__}" for model in ("gcn", "gat", "sage")}
        names = {model: name for model, name in names.items() if any(x in name for x in options.only or [""])}
        if make is cora and not (options.data / "cora").is_dir():
            print(f"skipped Cora: {options.data} does not have it")
        elif names:
            data = make(options)
            graph = gnn.graph(data.edges, nodes=len(data.features))
            for model, name in names.items():
                print(f"\n{name}", flush=True)
                try:
                    records[name] = measure(model, data, graph, torch, options)
                except Exception as error:  # reported at the end, so that one case does not cost the whole run
                    faults[name] = f"{type(error).__name__}: {error}"[:300]
                    continue
                print(harness.case_line(name, records[name]["seconds"]), flush=True)
    summary = harness.summarise({name: record["seconds"] for name, record in records.items()}, worst=2)
    harness.finish(options, {"cases": records, "summary": summary}, faults)


if __name__ == "__main__":
    main()
