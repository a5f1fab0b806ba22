"""Compares functions under torch.compile with eager mode."""

import pytest

torch = pytest.importorskip("torch")
backend = pytest.importorskip("akgpy.hosts.pytorch").backend
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, *, strict=True, fullgraph=True):
    return torch.compile(function, backend=backend, options={"strict": strict}, fullgraph=fullgraph)


def _observed(function, arguments):
    copies = [x.detach().clone().requires_grad_(x.requires_grad) for x in arguments]
    results = torch.utils._pytree.tree_leaves(function(*copies))
    generator = torch.Generator().manual_seed(1)
    if outputs := [x for x in results if x.requires_grad]:
        torch.autograd.backward(outputs, [torch.randn(x.shape, generator=generator) for x in outputs])
    return {"results": results, "arguments": copies, "gradients": [x.grad for x in copies]}


def agrees(function, *arguments, strict=True, **tolerances):
    got, expected = (_observed(f, arguments) for f in (compiled(function, strict=strict), function))
    torch.testing.assert_close(got, expected, equal_nan=True, **tolerances)
