"""The graph rules with the patterns by which the e-graph finds their places."""

from collections.abc import Callable

from akgpy.ir.graph import Tensor
from akgpy.rewrite.graphs import rules
from akgpy.rewrite.laws import Law, Pattern, pattern


def _aggregations(*operands: Pattern | str) -> tuple[Pattern, ...]:
    """A rule must see what a scatter starts from."""
    return pattern("loop", *operands), pattern("scatter", Pattern("map", at=0), *operands)


_PLAIN = _aggregations()
_WEIGHTED = (
    *_PLAIN,
    *_aggregations(pattern("product", "view")),
    *_aggregations(pattern("product", "view", "view")),
)
_GATHERED = ("view", pattern("map", "view"), pattern("concat", "view", "view"))
_PATTERNS: dict[Callable[[Tensor], Tensor | None], list[Pattern]] = {
    rules.product_first: [pattern("product", y) for x in _PLAIN for y in (x, pattern("product", x))],
    rules.aggregation_first: [*_aggregations("product"), *_aggregations(pattern("product", "product"))],
    rules.target_scalings_out: [*_WEIGHTED],
    rules.source_scalings_out: [*_WEIGHTED],
    rules.per_node: [pattern("map", "view"), *(pattern("product", x) for x in _GATHERED)],
}


def _law(name: str, rule: Callable[[Tensor], Tensor | None]) -> Law:
    return Law(name, "graphs", tuple(_PATTERNS[rule]), lambda tensor, _: filter(None, [rule(tensor)]))


LAWS = tuple(_law(name, rule) for name, rule in rules.RULES.items())
