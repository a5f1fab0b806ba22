"""Where an expression is minus infinity whatever the data: the points that a mask empties."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import islpy as isl

from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, Parameter, affine
from akgpy.ir.expr import Apply, Cast, Const, Expr, Guard, Position, Select
from akgpy.poly.notation import Notation

Pieces = dict[Const, isl.Set]  # where a node is known to have each value

_MOST_PIECES = 8
_DIFFERENCES = {"lt": (1, None), "le": (0, None), "eq": (0, 0), "ne": (0, 0)}  # bounds on b - a
# An operand that decides a result whatever the other is. A mask that is added hides any score.
_DECIDING: dict[tuple[str, int, float], float] = {
    **dict.fromkeys(
        [("add", 0, -math.inf), ("add", 1, -math.inf), ("sub", 0, -math.inf), ("sub", 1, math.inf)], -math.inf
    ),
    **dict.fromkeys([("and", 0, False), ("and", 1, False)], False),
    **dict.fromkeys([("or", 0, True), ("or", 1, True)], True),
}


def unmasked_slices(score: Expr, coordinates: Sequence[Parameter]) -> isl.Set:
    """The coordinates at which ``score`` may be other than minus infinity at some point."""
    analysis = _Analysis([*coordinates, *sorted(score.iters)])
    for node in walk.postorder([score], lambda node: node.args):
        analysis.visit(node)
    live = analysis.where()
    for value, points in analysis.pieces[score].items():
        if value.value == -math.inf:
            live = live.subtract(points)
    return live.project_out(isl.dim_type.set, len(coordinates), len(score.iters)).coalesce()


def unmasked_band(
    score: Expr, coordinates: Sequence[Parameter], weights: Sequence[int]
) -> tuple[int, int] | None:
    """The least and the greatest weighted sum of those coordinates, if there are any."""
    live, names = unmasked_slices(score, coordinates), [f"c{k}" for k in range(len(coordinates))]
    terms = " + ".join(f"{weight}*{name}" for weight, name in zip(weights, names, strict=True))
    total = isl.Aff(f"{{ [{', '.join(names)}] -> [({terms})] }}")
    return None if live.is_empty() else (live.min_val(total).to_python(), live.max_val(total).to_python())


class _Analysis:
    def __init__(self, axes: Sequence[Iter | Parameter]) -> None:
        self.axes = axes
        self.pieces: dict[Expr, Pieces] = {}
        self.positions: dict[Expr, Affine] = {}  # the integers that are affine in the axes

    def where(self, *constraints: Affine) -> isl.Set:
        write = Notation(names_parameters=True)
        conditions = [f"{write(constraint)} >= 0" for constraint in constraints]
        return isl.Set(f"{{ {write.point(self.axes)} : {write.where(self.axes, *conditions)} }}")

    def visit(self, node: Expr) -> None:
        position = self._position(node)
        if position is not None:
            limits = dtypes.extremes(node.dtype)
            if limits[0] <= position.bounds()[0] and position.bounds()[1] <= limits[1]:  # else it may wrap
                self.positions[node] = position
        self.pieces[node] = {}
        for value, points in self._pieces(node)[:_MOST_PIECES]:
            known = self.pieces[node]
            known[value] = known[value].union(points) if value in known else points

    def _position(self, node: Expr) -> Affine | None:
        if dtypes.kind(node.dtype) not in "iu" or any(arg not in self.positions for arg in node.args):
            return None
        args = [self.positions[arg] for arg in node.args]
        match node:
            case Const():
                return affine(int(node.value))
            case Position() if not node.operands and not node.affines[0].has_symbols:
                return node.affines[0]
            case Cast():
                return args[0]
            case Apply(primitive="add" | "sub"):
                return args[0] + args[1] * (1 if node.primitive == "add" else -1)
            case Apply(primitive="mul") if not args[0].terms or not args[1].terms:
                return args[0] * args[1].constant if args[0].terms else args[1] * args[0].constant
            case Apply(primitive="floordiv") if not args[1].terms and args[1].constant > 0:
                return args[0] // args[1].constant
        return None

    def _pieces(self, node: Expr) -> list[tuple[Const, isl.Set]]:
        if isinstance(node, Const):
            return [(node, self.where())]
        args = [self.pieces[arg] for arg in node.args]
        if isinstance(node, Guard) and len(node.operands) == 2 and not any(c.has_symbols for c in node.affines):
            inside = self.where(*node.affines)
            sides = zip(args, (inside, self.where().subtract(inside)), strict=True)
            return [(value, points & side) for pieces, side in sides for value, points in pieces.items()]
        if isinstance(node, Select):
            return [
                (value, points & side)
                for truth, side in args[0].items()
                for value, points in args[1 if truth.value else 2].items()
            ]
        if not isinstance(node, Apply | Cast):
            return []
        if isinstance(node, Apply) and (holds := self._comparison(node)) is not None:
            truth = expr.const(node.primitive != "ne", dtypes.BOOL)
            return [(truth, holds), (expr.const(not truth.value, dtypes.BOOL), self.where().subtract(holds))]
        found = []
        for choice in itertools.product(*(pieces.items() for pieces in args)):
            values, sets = zip(*choice, strict=True)
            if isinstance(value := walk.rebuild(node, values, ()), Const):
                found.append((value, functools.reduce(operator.and_, sets)))
        if isinstance(node, Apply) and (node.primitive in ("add", "sub") or node.dtype == dtypes.BOOL):
            for position, pieces in enumerate(args):
                for value, points in pieces.items():
                    if (result := _DECIDING.get((node.primitive, position, value.value.item()))) is not None:
                        found.append((expr.const(result, node.dtype), points))
        return found

    def _comparison(self, node: Apply) -> isl.Set | None:
        """Where a comparison of positions holds, or for ``ne`` where it does not."""
        if node.primitive not in _DIFFERENCES:
            return None
        (low, high), (lefts, rights) = _DIFFERENCES[node.primitive], map(self._largest_of, node.args)
        if not lefts or not rights or (high is not None and len(lefts + rights) > 2):
            return None
        bounds = (
            [right - left - low for left in lefts] + ([] if high is None else [lefts[0] - right + high])
            for right in rights
        )
        return functools.reduce(operator.or_, (self.where(*constraints) for constraints in bounds))

    def _largest_of(self, node: Expr) -> list[Affine]:
        """The positions of which it is the largest: itself, or both signs of an absolute value."""
        if (
            isinstance(node, Apply)
            and node.primitive == "abs"
            and (x := self.positions.get(node.args[0])) is not None
        ):
            return [x, -x] if -x.bounds()[0] <= dtypes.extremes(node.dtype)[1] else []
        return [self.positions[node]] if node in self.positions else []
