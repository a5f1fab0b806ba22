"""Formulas over all pairs of two sets: in plain NumPy, in KeOps, and in PyTorch with chunks made by hand."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

K = 10


def squared(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def gaussian_product(x, y, v):
    return (np.exp(-squared(x, y)) @ v,)


def inducing_terms(z, x, y):
    kuf = np.exp(-squared(z, x))
    return kuf @ kuf.T, kuf @ y


def cosine(x, y):
    return 1 - (x / np.linalg.norm(x, axis=1, keepdims=True)) @ (y / np.linalg.norm(y, axis=1, keepdims=True)).T


METRICS = {"l2": squared, "l1": lambda x, y: np.abs(x[:, None] - y[None]).sum(-1), "cosine": cosine}


def neighbours(metric):
    def nearest(queries, points):
        return (np.argsort(METRICS[metric](queries, points), 1)[:, :K],)

    return nearest


def product_errors(arrays, results, rows):
    """Each of these gives the largest error in some rows, over what rounding in float32 may cause there."""
    x, y, v = (a.astype(np.float64) for a in arrays)
    kernel = np.exp(-squared(x[rows], y))
    return np.max(abs(np.ravel(results[0])[rows] - kernel @ v) / (1e-5 * kernel @ abs(v) + 1e-12))


def inducing_errors(arrays, results, rows):
    z, x, y = (a.astype(np.float64) for a in arrays)
    own = np.exp(-squared(z[rows], x))
    gram = np.stack([own @ np.exp(-((x - point) ** 2).sum(-1)) for point in z], 1)
    first = abs(np.asarray(results[0])[rows] - gram) / (1e-4 * gram + 1e-9)
    return max(first.max(), np.max(abs(np.ravel(results[1])[rows] - own @ y) / (1e-5 * own @ abs(y) + 1e-12)))


def neighbour_errors(metric, arrays, results, rows):
    """Two points may swap places if they are equally far within rounding, so the distances are compared."""
    queries, points = arrays
    worst = 0
    for row in rows:
        query = queries[row : row + 1].astype(np.float64)
        blocks = np.array_split(points, 20)
        distances = np.concatenate([METRICS[metric](query, block.astype(np.float64))[0] for block in blocks])
        chosen, wanted = np.asarray(results[0])[row], np.sort(distances)[:K]
        error = np.max(abs(distances[chosen] - wanted) / (1e-5 * wanted + 2e-6))
        worst = max(worst, error if len(set(chosen.tolist())) == K else np.inf)
    return worst


def _lazy(x, y):
    from pykeops.torch import LazyTensor

    return LazyTensor(x[:, None]), LazyTensor(y[None])


def keops_product(torch, x, y, v):
    a, b = _lazy(x, y)
    return ((-((a - b) ** 2).sum(-1)).exp() @ v[:, None],)


def keops_inducing(torch, z, x, y):
    """KeOps has no product of two lazy matrices. So each pair of inducing points is a row, and sums over x."""
    from pykeops.torch import LazyTensor

    m = len(z)
    left, right = (LazyTensor(own[:, None].contiguous()) for own in (z.repeat_interleave(m, 0), z.repeat(m, 1)))
    points = LazyTensor(x[None])
    gram = (-((left - points) ** 2).sum(-1) - ((right - points) ** 2).sum(-1)).exp().sum(1)
    return gram.view(m, m), *keops_product(torch, z, x, y)


def keops_neighbours(metric, torch, queries, points):
    if metric == "cosine":
        queries, points = (torch.nn.functional.normalize(x) for x in (queries, points))
    a, b = _lazy(queries, points)
    formula = {
        "l2": lambda: ((a - b) ** 2).sum(-1),
        "l1": lambda: (a - b).abs().sum(-1),
        "cosine": lambda: -(a | b),
    }
    return (formula[metric]().argKmin(K, dim=1),)


def _exponents(torch, x, y):
    """Two factors whose product is minus the squared distances, so that one matmul gives those."""
    left = torch.cat([2 * x, -(x * x).sum(1, keepdim=True), torch.ones(len(x), 1)], 1)
    return left, torch.cat([y, torch.ones(len(y), 1), -(y * y).sum(1, keepdim=True)], 1)


def torch_product(torch, x, y, v, *, rows, columns):
    (left, right), result = _exponents(torch, x, y), torch.zeros(len(x))
    for own, total in zip(left.split(rows), result.split(rows), strict=True):
        for others, weights in zip(right.split(columns), v.split(columns), strict=True):
            total.addmv_((own @ others.T).exp_(), weights)
    return (result,)


def torch_inducing(torch, z, x, y, *, rows, columns):
    (left, right), gram, product = _exponents(torch, z, x), torch.zeros(len(z), len(z)), torch.zeros(len(z))
    for others, weights in zip(right.split(columns), y.split(columns), strict=True):
        kuf = (left @ others.T).exp_()
        gram.addmm_(kuf, kuf.T)
        product.addmv_(kuf, weights)
    return gram, product


def torch_neighbours(metric, torch, queries, points, *, rows, columns):
    if metric == "l2":
        queries, points = _exponents(torch, queries, points)
    elif metric == "cosine":
        queries, points = (torch.nn.functional.normalize(x) for x in (queries, points))
    results = []
    for own in queries.split(rows):
        best = [
            (torch.cdist(own, others, p=1) if metric == "l1" else own @ others.T).topk(
                K, largest=metric != "l1"
            )
            for others in points.split(columns)
        ]
        order = torch.cat([x.values for x in best], 1).topk(K, largest=metric != "l1").indices
        results.append(torch.cat([x.indices + k * columns for k, x in enumerate(best)], 1).gather(1, order))
    return (torch.cat(results),)


@dataclass(frozen=True)
class Case:
    formula: Callable
    shapes: list
    errors: Callable
    keops: Callable
    torch: Callable

    def arrays(self):
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, np.float32) for shape in self.shapes]


def product(n):
    return Case(gaussian_product, [(n, 3), (n, 3), (n,)], product_errors, keops_product, torch_product)


def _nearest(metric, dimensions):
    ways = (functools.partial(way, metric) for way in (neighbour_errors, keops_neighbours, torch_neighbours))
    return Case(neighbours(metric), [(10_000, dimensions), (1_000_000, dimensions)], *ways)


CASES = {
    "product-200000": product(200_000),
    **{f"neighbours-{metric}-{d}": _nearest(metric, d) for d in (3, 100) for metric in METRICS},
    "inducing-1000x100000": Case(
        inducing_terms, [(1000, 3), (100_000, 3), (100_000,)], inducing_errors, keops_inducing, torch_inducing
    ),
}
