"""Awkward graphs, and graph operators as plain loops over their edges."""

import numpy as np


def random_edges(nodes, count, seed=0):
    """Directed and unsorted, with a repeated edge, a repeated self loop, and a last node that is isolated."""
    edges = np.random.default_rng(seed).integers(0, nodes - 1, (2, count))
    edges[:, 3], edges[:, [1, 5]] = edges[:, 0], 2
    return edges


GRAPHS = {
    "awkward": (9, random_edges(9, 23)),
    "as many edges as nodes": (7, random_edges(7, 7, 1)),
    "sorted": (4, np.array([[3, 1, 0, 0], [0, 0, 1, 3]])),
    "one edge": (3, np.array([[2], [0]])),
    "one node": (1, np.array([[0, 0], [0, 0]])),
    "no edges": (3, np.zeros((2, 0), int)),
    "no nodes": (0, np.zeros((2, 0), int)),
}


def small_integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(float)


def collected(targets, messages, nodes, reduce="sum"):
    out = np.zeros((nodes, *messages.shape[1:]), messages.dtype)
    for node in set(targets.tolist()):
        out[node] = getattr(np, reduce)(messages[targets == node], axis=0)
    return out


def softmax(targets, scores):
    out = np.empty_like(scores)
    for node in set(targets.tolist()):
        powers = np.exp(scores[targets == node] - scores[targets == node].max(0))
        out[targets == node] = powers / powers.sum(0)
    return out


def _with_loops(edges, nodes, weights=None):
    weights = np.ones(edges.shape[1]) if weights is None else weights
    loops = dict.fromkeys(range(nodes), 1.0) | {
        j: w for (j, i), w in zip(edges.T, weights, strict=True) if i == j
    }
    others = edges[0] != edges[1]
    own = np.arange(nodes)
    return np.r_[edges[0, others], own], np.r_[edges[1, others], own], np.r_[weights[others], [*loops.values()]]


def gcn(edges, x, weight, bias=0, weights=None):
    sources, targets, weights = _with_loops(edges, len(x), weights)
    scales = np.array([degree**-0.5 if degree else 0 for degree in collected(targets, weights, len(x))])
    messages = (scales[sources] * weights * scales[targets])[:, None] * (x @ weight)[sources]
    return collected(targets, messages, len(x)) + bias


def gat(edges, x, weight, source, target, bias=0, concat=True):
    sources, targets, _ = _with_loops(edges, len(x))
    h = (x @ weight).reshape(len(x), *source.shape)
    scores = (np.concatenate([h[sources], h[targets]], -1) * np.concatenate([source, target], -1)).sum(-1)
    attention = softmax(targets, np.where(scores > 0, scores, 0.2 * scores))
    total = collected(targets, attention[..., None] * h[sources], len(x))
    return (total.reshape(len(x), source.size) if concat else total.mean(1)) + bias


def sage(edges, x, weight, root, bias=0, reduce="mean"):
    return collected(edges[1], x[edges[0]], len(x), reduce) @ weight + bias + x @ root
