"""Against PyTorch Geometric: the layers of akgpy.gnn, and its own under torch.compile."""

import pytest
from numpy.testing import assert_allclose

import akgpy
from akgpy import gnn, pipeline
from akgpy.ir.graph import Graph
from aten_checks import compiled, seeded, torch  # noqa: F401
from graph_checks import GRAPHS, random_edges
from tracing_checks import backend, interpreted  # noqa: F401

nn = pytest.importorskip("torch_geometric.nn")


def array(tensor):
    return tensor.detach().numpy()


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", GRAPHS)
def test_layers_give_what_pytorch_geometric_gives(name):
    nodes, edges = GRAPHS[name]
    edges, x, weights = torch.from_numpy(edges), torch.randn(nodes, 5), torch.rand(edges.shape[1])

    def check(layer, ours, parameters, *more, graph=edges, **options):
        for parameter in layer.parameters():
            torch.nn.init.normal_(parameter)
        got = akgpy.jit(ours)(graph, x, *map(array, parameters(layer)), **options)
        assert_allclose(got, array(layer(x, edges, *more)), rtol=1e-5, atol=1e-5, strict=True)

    for more, graph in (([], edges), ([weights], gnn.graph(edges, weights, nodes))):
        check(nn.GCNConv(5, 3), gnn.gcn, lambda c: (c.lin.weight.T, c.bias), *more, graph=graph)
    for concat in (True, False):
        layer = nn.GATConv(5, 3, heads=2, concat=concat, negative_slope=0.1)
        options = {"concat": concat, "negative_slope": 0.1}
        check(layer, gnn.gat, lambda c: (c.lin.weight.T, c.att_src, c.att_dst, c.bias), **options)
    for how in ("mean", "sum", "max", "min"):
        layer = nn.SAGEConv(5, 3, how)
        check(layer, gnn.sage, lambda c: (c.lin_l.weight.T, c.lin_r.weight.T, c.lin_l.bias), reduce=how)


@pytest.fixture
def plans(monkeypatch):
    """Of the graphs that are compiled meanwhile. As they are rewritten, they run on the interpreter."""
    found = []

    def planned(graph, constants, **_):
        found.append(akgpy.fusion.fuse(graph, hardware="examples/quad_core.yaml", constants=constants))
        return interpreted(Graph(found[-1].graph.inputs, found[-1].graph.outputs))

    monkeypatch.setattr(pipeline, "compile", planned)
    return found


NODES, EDGES = 300, 4000


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(6, 24),
        lambda: nn.GATConv(6, 12, heads=2),
        lambda: nn.SAGEConv(24, 6),
        lambda: nn.SAGEConv(24, 6, "max"),
    ],
    ids=["gcn", "gat", "sage", "sage with max"],
)
def test_its_layers_train_with_no_tensor_of_edges_by_features(make, plans):
    layer, edges = make(), torch.from_numpy(random_edges(NODES, EDGES))
    x = torch.randn(NODES, layer.in_channels, requires_grad=True)
    given, slopes, found = [x, *layer.parameters()], torch.randn(NODES, 24), []
    for model in (layer, compiled(layer, fullgraph=False)):
        out = model(x, edges)
        found.append([out, *torch.autograd.grad(out, given, slopes[:, : out.shape[1]])])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    stored = [tensor for plan in plans for tensor in plan.program.stored]
    assert stored and [tensor for tensor in stored if tensor.size >= 3 * EDGES] == []


def test_inference_aggregates_the_narrower_side_and_sorts_edges_that_are_buffers(plans):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.edges = (
                nn.SAGEConv(64, 4),
                torch.nn.Buffer(torch.tensor(random_edges(NODES, 9 * EDGES))),
            )

        def forward(self, x):
            return self.layer(x, self.edges)

    model, x = Model(), torch.randn(NODES, 64)
    fast = compiled(model)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fast(x), model(x))
            model.edges[1, :100] = NODES - 1
    (plan,) = plans
    assert [t.shape for t in plan.graph.tensors if t.has_loop] == [(NODES, 4), (NODES,)]
    assert not any(s.scatters for group in plan.groups for nest in group.nests for s in nest.statements)
