"""The ``rewrite`` option."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, cast

from akgpy.errors import AkgError
from akgpy.rewrite.laws import Law

FAMILIES = ("associativity", "distributivity", "views", "concat", "siblings", "graphs", "derivations")
MODES = ("none", "basic", "search")


@dataclass(frozen=True, init=False)
class Search:
    """``rewrite="search"`` with other budgets or rules.

    ``seconds`` bounds the whole search. ``nodes`` bounds what is added to an e-graph, and the expressions that
    a derivation visits. ``depth`` is how many rules may follow each other. ``rules`` are the user's own, each
    an ``akgpy.Rule``, and ``without`` names families of the built-in ones.
    """

    seconds: float
    nodes: int
    depth: int
    rules: tuple[Law, ...]
    without: tuple[str, ...]

    def __init__(
        self,
        *,
        seconds: float = 30,
        nodes: int = 3000,
        depth: int = 7,
        rules: Iterable[Law] = (),
        without: Iterable[str] = (),
    ) -> None:
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or math.isnan(seconds) or seconds < 0:
            raise AkgError(f"Search: seconds must be a number, 0 or more, not {seconds!r}")
        for name, count in (("nodes", nodes), ("depth", depth)):
            if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
                raise AkgError(f"Search: {name} must be a whole number, 0 or more, not {count!r}")
        rules = tuple(rules) if isinstance(rules, Iterable) else (rules,)
        without = (
            tuple(without) if isinstance(without, Iterable) and not isinstance(without, str) else (without,)
        )
        for rule in rules:
            if not isinstance(rule, Law):
                raise AkgError(f"Search: rules takes akgpy.Rule objects, not a {type(rule).__name__}")
        for family in without:
            if family not in FAMILIES:
                raise AkgError(f"Search: without names {family!r}; the families are {', '.join(FAMILIES)}")
        vars(self).update(
            seconds=float(seconds),
            nodes=int(nodes),
            depth=int(depth),
            rules=rules,
            without=tuple(sorted(without)),
        )


Rewrite = Literal["none", "basic", "search"] | Search
Mode = Literal["none", "basic"] | Search


def as_mode(rewrite: object) -> Mode:
    if isinstance(rewrite, Search):
        return rewrite
    if not isinstance(rewrite, str) or rewrite not in MODES:
        raise AkgError(f"rewrite must be 'none', 'basic', 'search' or an akgpy.Search, not {rewrite!r}")
    return Search() if rewrite == "search" else cast(Mode, rewrite)


def mode_name(mode: Mode) -> str:
    return "search" if isinstance(mode, Search) else mode
