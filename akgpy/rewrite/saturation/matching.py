"""egglog's part of the e-graph: congruence, and the search for patterns. All that it sees is numbers.

Facts reach it as rows of a file, since it takes milliseconds to check the types of each command.
"""

import ctypes
import itertools
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from egglog import bindings

from akgpy.errors import AkgError
from akgpy.rewrite.laws import Pattern

_OPERAND, _MEMBER, _LABEL, _READS, _EQUAL = range(5)
# An e-node is its template, to which the operands are given one at a time.
_THEORY = f"""
(datatype Class (Id i64))
(datatype Partial (Part i64) (With Partial Class))
(constructor Whole (Partial) Class)
(function leader (Class) i64 :merge (min old new))
(relation fact (i64 i64 i64 i64))
(relation labelled (i64 i64 Class))
(relation reads (i64 i64 Class))
(relation merged (i64 i64))
(ruleset build)
(ruleset forget)
(rule ((fact {_OPERAND} a b c)) ((union (Part a) (With (Part b) (Id c)))) :ruleset build)
(rule ((fact {_MEMBER} a b c)) ((union (Id b) (Whole (Part a))) (set (leader (Id b)) b)) :ruleset build)
(rule ((fact {_LABEL} a b c)) ((labelled a b (Id c))) :ruleset build)
(rule ((fact {_READS} a b c)) ((reads a b (Id c))) :ruleset build)
(rule ((fact {_EQUAL} a b c)) ((union (Id a) (Id b))) :ruleset build)
(rule ((= first (leader (Id a))) (!= a first)) ((merged a first)))
"""


class Match(NamedTuple):
    node: int
    operands: tuple[tuple[int, "Match"], ...]  # each with its position

    def nodes(self) -> Iterator[int]:
        yield self.node
        for _, operand in self.operands:
            yield from operand.nodes()


class _Threads:
    """egglog starts threads at its first use. A forked child has none of them, and would wait for ever."""

    owner: ClassVar[int | None] = None  # the process
    matchers: ClassVar["weakref.WeakSet[Matcher]"] = weakref.WeakSet()

    @classmethod
    def claim(cls, matcher: "Matcher") -> None:
        cls.owner = cls.owner or os.getpid()
        if cls.owner != os.getpid():
            raise AkgError(
                "rewrite='search' cannot run in a process that was forked after its parent had searched; "
                "compile before the fork, or start the process with 'spawn'"
            )
        cls.matchers.add(matcher)

    @classmethod
    def keep_inherited(cls) -> None:
        """Freeing an e-graph waits for those threads too."""
        for matcher in cls.matchers:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(matcher))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Threads.keep_inherited)


class Matcher:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        _Threads.claim(self)
        self._patterns, self._egglog = patterns, bindings.EGraph()
        self._labels: dict[str, int] = {}
        self._parts: dict[tuple[int, ...], int] = {}
        self._facts: list[tuple[int, int, int, int]] = []
        self._run(_THEORY + "\n".join(self._rule(f"match{k}", x) for k, x in enumerate(patterns)))

    def add(self, node: int, template: int, operands: Sequence[int], labels: Sequence[str], home: int) -> None:
        """``operands`` and ``home`` are classes."""
        part = self._parts.setdefault((template,), len(self._parts))
        for position, operand in enumerate(operands):
            before, part = part, self._parts.setdefault((part, operand), len(self._parts))
            self._facts += [(_OPERAND, part, before, operand), (_READS, node, position, operand)]
        self._facts.append((_MEMBER, part, home, 0))
        self._facts += [(_LABEL, node, self._labels[x], home) for x in labels if x in self._labels]

    def unite(self, a: int, b: int) -> None:
        self._facts.append((_EQUAL, a, b, 0))

    def advance(self) -> tuple[list[list[int]], list[tuple[Pattern, Match]]]:
        """Pairs of classes that have become one, and the matches that are new since the last call."""
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "facts.tsv")
            with open(path, "w", newline="") as file:
                file.writelines("\t".join(map(str, fact)) + "\n" for fact in self._facts)
            self._egglog.run_program(bindings.Input(bindings.PanicSpan(), "fact", path))
        self._facts.clear()
        tables = ["merged", *(f"match{k}" for k in range(len(self._patterns)))]
        outputs = self._run(f"(run build 1) (run 1) {' '.join(f'(print-function {x})' for x in tables)}")
        self._run("(run forget 1)")
        merged, *found = (sorted(_rows(x)) for x in outputs if isinstance(x, bindings.PrintFunctionOutput))
        pairs = zip(self._patterns, found, strict=True)
        return merged, [(pattern, _match(pattern, iter(row))) for pattern, rows in pairs for row in rows]

    def _run(self, text: str) -> Any:
        return self._egglog.run_program(*self._egglog.parse_program(text))

    def _rule(self, table: str, pattern: Pattern) -> str:
        """A row has each matched node, after its position among its reader's operands."""
        numbers, conditions, columns = itertools.count(), list[str](), list[str]()

        def visit(part: Pattern, home: str) -> None:
            node, positions = f"n{next(numbers)}", list[str]()
            columns.append(node)
            label = self._labels.setdefault(part.label, len(self._labels))
            conditions.append(f"(labelled {node} {label} {home})")
            for operand in part.operands:
                at, held = f"p{next(numbers)}", f"c{next(numbers)}"
                conditions.append(f"(reads {node} {at} {held})")
                conditions.extend(f"(!= {at} {other})" for other in positions)
                conditions.extend([f"(= {at} {operand.at})"] * (operand.at is not None))
                positions.append(at)
                columns.append(at)
                visit(operand, held)

        visit(pattern, "root")
        row = f"({table} {' '.join(columns)})"
        return (
            f"(relation {table} ({'i64 ' * len(columns)}))"
            f"(rule ({' '.join(conditions)}) ({row}))"
            f"(rule ({row}) ((delete {row})) :ruleset forget)"
        )


def _rows(table: Any) -> Iterator[list[int]]:
    terms = table.termdag
    for row, _ in table.terms:
        yield list(map(int, terms.to_string(row).rstrip(")").split()[1:]))


def _match(pattern: Pattern, row: Iterator[int]) -> Match:
    node = next(row)
    return Match(node, tuple(sorted((next(row), _match(operand, row)) for operand in pattern.operands)))
