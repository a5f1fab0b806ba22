"""Complex numbers as pairs of reals, so that no later stage has to know them.

While an expression is rebuilt, each complex value in it has the form ``complex(re, im)`` or is a
constant. Whatever uses the value takes the two parts out again, so none of those nodes is left.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.dtypes import BOOL, DType
from akgpy.ir.expr import Apply, Cast, Const, Expr, Guard, Loop, Read, Select, apply, cast, const, where
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor


class _Pair(NamedTuple):
    re: Expr
    im: Expr


def split_complex(graph: Graph) -> Graph:
    """An equal graph without complex dtypes.

    A complex input or result of shape ``S`` becomes a real tensor of shape ``(*S, 2)``, which is the
    same memory. Any other complex tensor becomes two real ones.
    """
    values = walk.nodes(value for tensor in graph.tensors for value in tensor.expressions)
    if not any(map(_is_complex, graph.tensors)) and not any(map(_is_complex, values)):
        return graph
    splitter = _Splitter()
    for tensor in graph.tensors:
        splitter.add(tensor)
    return replace(
        graph,
        inputs=tuple(map(splitter.whole, graph.inputs)),
        outputs=tuple(map(splitter.whole, graph.outputs)),
        updates=tuple((splitter.whole(target), splitter.whole(value)) for target, value in graph.updates),
    )


class _Splitter:
    """The real tensors that stand for each tensor of a graph."""

    def __init__(self) -> None:
        self._whole: dict[Tensor, Tensor] = {}
        self._halves: dict[Tensor, list[Tensor]] = {}

    def whole(self, tensor: Tensor) -> Tensor:
        """The one tensor that holds the same bytes."""
        if tensor not in self._whole:
            re, im = (_element(half) for half in self._halves[tensor])
            value = where(affine(_interleaved(tensor).axes[-1]) < 1, re, im)
            self._whole[tensor] = _pointwise(_interleaved(tensor), value)
        return self._whole[tensor]

    def add(self, tensor: Tensor) -> None:
        """Translate a tensor whose operands have been added."""
        definition = tensor.definition
        values = walk.transform(tensor.expressions, self._rule)
        if isinstance(definition, Scatter):
            value, *places = values
            definition = replace(definition, value=value, index=tuple(map(expr.as_index, places)))
        elif isinstance(definition, Compute):
            definition = replace(definition, values=values)
        if _is_complex(tensor):
            self._halves[tensor] = self._split(tensor, definition)
            return
        if isinstance(definition, Scatter):
            definition = replace(definition, base=self._whole[definition.base])
        self._whole[tensor] = replace(tensor, definition=definition) if values else tensor

    def _split(self, tensor: Tensor, definition: Compute | Scatter | Data | None) -> list[Tensor]:
        match definition:
            case Data(array=array):
                return [_half(tensor, Data(part.copy())) for part in (array.real, array.imag)]
            case Compute():
                return _split_compute(tensor, definition)
            case Scatter():
                return _split_scatter(tensor, definition, self._halves[definition.base])
        memory = self._whole[tensor] = _interleaved(tensor)
        return [_pointwise(_half(tensor), memory[(*map(affine, tensor.axes), k)]) for k in range(2)]

    def _rule(self, node: Expr, args: tuple[Expr, ...], affines: tuple[Affine, ...]) -> Expr | None:
        if isinstance(node, Read):
            if _is_complex(node):
                return apply("complex", *(expr.read(half, affines) for half in self._halves[node.tensor]))
            return expr.read(self._whole[node.tensor], affines)
        if isinstance(node, Const) or not any(map(_is_complex, (node, *args))):
            return None
        result = _on_pairs(node, args, affines)
        return apply("complex", *result) if isinstance(result, _Pair) else result


def _is_complex(item: Tensor | Expr) -> bool:
    return dtypes.kind(item.dtype) == "c"


def _half(tensor: Tensor, definition: Compute | Scatter | Data | None = None) -> Tensor:
    return Tensor(tensor.shape, dtypes.real_part(tensor.dtype), definition, tensor.origin)


def _interleaved(tensor: Tensor) -> Tensor:
    return replace(_half(tensor), shape=(*tensor.shape, 2))


def _pointwise(like: Tensor, value: Expr) -> Tensor:
    """A tensor of ``value`` at each point. An empty one reads nothing."""
    return replace(like, definition=Compute((value if like.size else const(0, like.dtype),)))


def _element(tensor: Tensor) -> Expr:
    return tensor[tuple(map(affine, tensor.axes))]


def _split_compute(tensor: Tensor, definition: Compute) -> list[Tensor]:
    """A sum works part by part. A contraction becomes four real ones, each a plain sum of products."""

    def over(value: Expr) -> Tensor:
        return _half(tensor, replace(definition, values=(value,)))

    def split(part: Expr) -> Tensor:
        if definition.reducer and isinstance(part, Apply) and part.primitive in ("add", "sub"):
            terms = part.args
            if all(map(_reuses_operands, terms)):
                return _pointwise(_half(tensor), apply(part.primitive, *(_element(over(t)) for t in terms)))
        return over(part)

    return [split(part) for part in _parts(definition.values[0])]


def _reuses_operands(term: Expr) -> bool:
    """Whether ``term`` is a product in which each factor stays the same along an axis of the other."""
    if not isinstance(term, Apply) or term.primitive != "mul":
        return False
    return all(factor.iters < term.iters for factor in term.args)


def _split_scatter(tensor: Tensor, definition: Scatter, base: list[Tensor]) -> list[Tensor]:
    """Writes and sums work part by part. A product multiplies the sizes and adds the angles."""
    value = _parts(definition.value)

    def scatter(start: Tensor, part: Expr, combiner: str | None) -> Tensor:
        return _half(tensor, replace(definition, base=start, value=part, combiner=combiner))

    if definition.combiner != "mul":
        return [scatter(start, part, definition.combiner) for start, part in zip(base, value, strict=True)]
    ones, zeros = (_pointwise(_half(tensor), const(k, value.re.dtype)) for k in (1, 0))
    size = _element(scatter(ones, apply("hypot", *value), "mul"))
    angle = _element(scatter(zeros, apply("atan2", value.im, value.re), "add"))
    before = _Pair(*map(_element, base))
    after = _multiply(before, _Pair(size * apply("cos", angle), size * apply("sin", angle)))
    return [_pointwise(_half(tensor), x) for x in _choose(size.equals(1) & angle.equals(0), before, after)]


def _parts(value: Expr) -> _Pair:
    if isinstance(value, Const):
        return _Pair(apply("real", value), apply("imag", value))
    return _Pair(*value.args)


def _on_pairs(node: Expr, args: tuple[Expr, ...], affines: tuple[Affine, ...]) -> _Pair | Expr:
    """The value of a node that takes or gives a complex number."""
    match node:
        case Select():
            return _choose(args[0], _parts(args[1]), _parts(args[2]), rare=node.rare)
        case Guard():
            return _Pair(*(expr.guard(affines, *sides) for sides in zip(*map(_parts, args), strict=True)))
        case Loop():
            assert isinstance(args[0], expr.LoopCounter)
            return _Pair(*(expr.folded("add", args[0], part) for part in _parts(args[1])))
        case Cast():
            return _convert(args[0], node.dtype)
    assert isinstance(node, Apply)
    if node.primitive == "complex":
        return _Pair(*(cast(part, dtypes.real_part(node.dtype)) for part in args))
    return _PRIMITIVES[node.primitive](*map(_parts, args))


def _convert(value: Expr, dtype: DType) -> _Pair | Expr:
    real = dtypes.real_part(dtype)
    if not _is_complex(value):
        return _Pair(cast(value, real), const(0, real))
    re, im = (cast(part, real) for part in _parts(value))
    return re | im if dtype == BOOL else _Pair(re, im)


def _choose(condition: Expr, a: _Pair, b: _Pair, *, rare: bool = False) -> _Pair:
    return _Pair(where(condition, a.re, b.re, rare=rare), where(condition, a.im, b.im, rare=rare))


def _multiply(a: _Pair, b: _Pair) -> _Pair:
    return _Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _divide(a: _Pair, b: _Pair) -> _Pair:
    """Smith's method, as in NumPy: the divisor's larger part is divided out, so nothing is squared."""
    wide = abs(b.re) >= abs(b.im)
    large, small = _choose(wide, b, _Pair(b.im, b.re))
    ratio = small / large
    scale = 1 / (large + small * ratio)
    re, im = _choose(
        wide,
        _Pair(a.re + a.im * ratio, a.im - a.re * ratio),
        _Pair(a.re * ratio + a.im, a.im * ratio - a.re),
    )
    by_zero = _Pair(a.re * math.inf, a.im * math.inf)
    return _choose(b.re.equals(0) & b.im.equals(0), by_zero, _Pair(re * scale, im * scale))


def _by_size(z: _Pair, step: Callable[[float], float]) -> Expr:
    """``step(k)``, where a factor of ``2**k`` takes ``z`` away from overflow and from the subnormals."""
    limits, total = np.finfo(z.re.dtype), abs(z.re) + abs(z.im)
    unless_huge = where(total < float(limits.tiny) * 2.0**20, const(step(80), total.dtype), step(0))
    return where(total > float(limits.max) / 4, step(-2), unless_huge)


def _sqrt(z: _Pair) -> _Pair:
    """The larger part of the root is ``sqrt((|re| + |z|) / 2)``, and twice the parts' product is ``im``."""
    factor = _by_size(z, lambda k: 2.0**k)
    re, im = abs(z.re) * factor, z.im * factor
    large = apply("sqrt", (re + apply("hypot", re, im)) * 0.5) * _by_size(z, lambda k: 2.0 ** (-k / 2))
    small = where(large.equals(0), 0, abs(z.im) / (large * 2))
    infinite = const(math.inf, large.dtype)
    root = _choose(z.re < 0, _Pair(small, large), _Pair(large, small))
    root = _choose(abs(z.im).equals(infinite), _Pair(infinite, infinite), root)
    return _Pair(root.re, apply("copysign", root.im, z.im))


def _exp(z: _Pair) -> _Pair:
    """A size that would overflow is applied in two halves, since the parts may still fit."""
    huge = z.re > math.log(np.finfo(z.re.dtype).max) - 1
    size = apply("exp", where(huge, z.re * 0.5, z.re))
    endless = abs(z.re).equals(math.inf) & ~(abs(z.im) < math.inf)
    re, im = (apply(name, z.im) * size * where(huge, size, 1) for name in ("cos", "sin"))
    re, im = _choose(endless, _Pair(size, size * 0), _Pair(re, im))
    return _Pair(re, where(z.im.equals(0), z.im, im))


def _log(z: _Pair) -> _Pair:
    """Near the unit circle, ``|z|**2 - 1`` is formed from exact squares, so that its digits survive."""
    factor = _by_size(z, lambda k: 2.0**k)
    far = apply("log", apply("hypot", z.re * factor, z.im * factor)) - _by_size(z, lambda k: k * math.log(2))
    large, small = (apply(name, abs(z.re), abs(z.im)) for name in ("max", "min"))
    p, q = large * large, small * small
    share = where(p < 0.5, const(0.5, p.dtype), 1)  # the part of the 1 that p can lose exactly
    excess = ((p - share) + (q - (1 - share))) + (
        apply("fma", large, large, -p) + apply("fma", small, small, -q)
    )
    size = where((p > 0.25) & (p < 2), apply("log1p", excess) * 0.5, far)
    return _Pair(size, apply("atan2", z.im, z.re))


_PRIMITIVES: dict[str, Callable[..., _Pair | Expr]] = {
    "add": lambda a, b: _Pair(a.re + b.re, a.im + b.im),
    "sub": lambda a, b: _Pair(a.re - b.re, a.im - b.im),
    "mul": _multiply,
    "div": _divide,
    "neg": lambda z: _Pair(-z.re, -z.im),
    "abs": lambda z: apply("hypot", *z),
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "eq": lambda a, b: a.re.equals(b.re) & a.im.equals(b.im),
    "ne": lambda a, b: apply("ne", a.re, b.re) | apply("ne", a.im, b.im),
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
}
