"""Decompositions that PyTorch lacks, or has in a form that does not suit."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from akgpy.frontends.aten.rules import Rule, aten, overloads

SPELLINGS: dict[Any, Rule] = {}


def _spelling(*operators: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        SPELLINGS.update({overload: function for operator in operators for overload in overloads(operator)})
        return function

    return register


def _each(function: Rule, *arguments: Any, **options: Any) -> list[Any]:
    count = next(len(x) for x in arguments if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in arguments)
    return [function(*row, **options) for row in zip(*columns, strict=True)]


def _scaled(function: Rule, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


_FOR_EACH: dict[str, Rule] = {
    "addcdiv": functools.partial(_scaled, torch.addcdiv),
    "addcmul": functools.partial(_scaled, torch.addcmul),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}
_ALIKE = """abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh
trunc"""
for _name, _function in (_FOR_EACH | {name: getattr(torch, name) for name in _ALIKE.split()}).items():
    _spelling(getattr(aten, f"_foreach_{_name}"))(functools.partial(_each, _function))
for _name in ("addcdiv", "addcmul"):  # these have one tensor of all the factors
    del SPELLINGS[getattr(aten, f"_foreach_{_name}").Tensor]


# AOTAutograd takes two equal calls for one, unless it knows them to be random. So every distribution becomes
# rand, randn or randint, which it knows.


def _like(draw: Rule) -> Rule:
    def spelled(x: Any, *bounds: Any, **options: Any) -> Any:
        model = torch.empty_like(x, **options)
        return aten.copy(model, draw(*bounds, model.shape, dtype=model.dtype, device=model.device))

    return spelled


_spelling(aten.rand_like.default)(_like(torch.rand))
_spelling(aten.randn_like.default)(_like(torch.randn))
_spelling(aten.randint_like.default, aten.randint_like.low_dtype)(_like(torch.randint))


def _distribution(operator: Any, draw: Rule, is_valid: Rule, transform: Rule) -> None:
    """PyTorch keeps a call with a generator, and one that it will refuse."""

    @_spelling(operator)
    def spelled(x: Any, *parameters: Any, generator: Any = None) -> Any:
        defaults = [argument.default_value for argument in operator._schema.arguments[1:-1]]
        given = [*parameters, *defaults[len(parameters) :]]
        if generator is not None or not x.is_floating_point() or not is_valid(*given):
            return NotImplemented
        dtype = x.dtype if operator is aten.uniform.default else torch.promote_types(x.dtype, torch.float32)
        return aten.copy(x, transform(draw(x.shape, dtype=dtype, device=x.device), *given))


def _exponential(u: Any) -> Any:
    """It is never 0, since samplers divide by it."""
    return -torch.log1p(-u.clamp_min(torch.finfo(u.dtype).eps / 4))


def _between(u: Any, low: float, high: float) -> Any:
    drawn = u * (high - low) + low
    return torch.where(drawn < high, drawn, low)


_distribution(aten.uniform.default, torch.rand, lambda low, high: low <= high, _between)
_distribution(aten.normal_functional.default, torch.randn, lambda _, s: s >= 0, lambda z, m, s: z * s + m)
_distribution(aten.log_normal.default, torch.randn, lambda _, s: s > 0, lambda z, m, s: torch.exp(z * s + m))
_distribution(aten.exponential.default, torch.rand, lambda rate: rate > 0, lambda u, r: _exponential(u) / r)
_distribution(
    aten.cauchy.default, torch.rand, lambda _, s: s > 0, lambda u, m, s: torch.tan((u - 0.5) * math.pi) * s + m
)
_distribution(
    aten.geometric.default,
    torch.rand,
    lambda p: 0 < p < 1,
    lambda u, p: torch.ceil(_exponential(u) / -math.log1p(-p)),
)


@_spelling(aten.normal)
def _normal(mean: Any, std: Any = 1.0, size: Any = None, *, generator: Any = None, **options: Any) -> Any:
    if generator is not None or (not isinstance(std, torch.Tensor) and std < 0):
        return NotImplemented
    if size is None:
        model = mean + std
        size, options = model.shape, {"dtype": model.dtype, "device": model.device}
    return torch.randn(size, **options) * std + mean


@_spelling(aten.rrelu_with_noise_functional)
def _rrelu(
    x: Any,
    noise: Any,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Any:
    if generator is not None:
        return NotImplemented
    if not training:
        return torch.where(x > 0, x, x * ((lower + upper) / 2)), noise.clone()
    slopes = torch.where(x <= 0, torch.rand_like(x) * (upper - lower) + lower, 1)
    return x * slopes, slopes


@_spelling(aten.addbmm)
def _sum_of_products(x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@_spelling(aten._trilinear)
def _trilinear(a: Any, b: Any, c: Any, *axes: Any) -> Any:
    def expanded(x: Any, new: list[int]) -> Any:
        return functools.reduce(torch.unsqueeze, sorted(new), x)

    a, b, c = map(expanded, (a, b, c), axes)
    first = [k for k in axes[3] if k in axes[2]]  # summed before the third factor comes in
    pairs = (a * b).sum(first, keepdim=True) if first else a * b
    return (pairs * c).sum(axes[3]) if axes[3] else pairs * c


@_spelling(aten.embedding_renorm)
def _renormalised(table: Any, indices: Any, most: float, order: float) -> Any:
    is_used = table.new_zeros(table.shape[0], dtype=torch.bool).index_put(
        [indices], table.new_ones((), dtype=torch.bool)
    )
    norms = torch.linalg.vector_norm(table, order, 1, keepdim=True)
    return torch.where(is_used[:, None] & (norms > most), table * (most / (norms + 1e-7)), table)


@_spelling(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def _edges_backward(gradient: Any, x: Any, pad: list[int]) -> Any:
    for back, before in enumerate(pad[::2], 1):
        sources = (torch.arange(gradient.shape[-back], device=x.device) - before).clamp(0, x.shape[-back] - 1)
        zeros = gradient.new_zeros((*gradient.shape[:-back], *x.shape[-back:]))
        gradient = zeros.index_add(-back, sources, gradient)
    return gradient


def _to_peaks(rank: int, gradient: Any, x: Any, *others: Any) -> Any:
    zeros = x.new_zeros(x.shape).flatten(-rank)
    return zeros.scatter_add(-1, others[-1].flatten(-rank), gradient.flatten(-rank)).view(x.shape)


_spelling(aten.adaptive_max_pool2d_backward)(functools.partial(_to_peaks, 2))
_spelling(aten.adaptive_max_pool3d_backward)(functools.partial(_to_peaks, 3))
