"""Gives values their slots by live range, and sums a tile's program up for the solver."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from akgpy.fusion.piped.operations import Action, Operation, TileProgram, Transfer, Value, read_by
from akgpy.ir.affine import Affine
from akgpy.tiling.footprints import Operand
from akgpy.tiling.piped.code import Code, Work
from akgpy.tiling.piped.cycles import MOVES, cycles


class Slots(NamedTuple):
    layouts: tuple[Operand, ...]
    of: dict[Value, int]  # for each value that is not staged


def assign_slots(program: TileProgram) -> Slots:
    """A slot serves values of the same axes. An operation may overwrite a source that is like its target."""
    actions = program.actions
    last = {value: k for k, action in enumerate(actions) for value in _touched(action)}
    carried = max((k for k, a in enumerate(actions) if isinstance(a, Operation) and a.carries), default=0)
    for value in (value for state in program.states.values() for value in state if value in last):
        last[value] = max(last[value], carried + 1)  # blocks that share a reduction store it from here
    layouts: list[Operand] = []
    taken: dict[Value, int] = {}
    free: list[int] = []
    ending: dict[int, list[Value]] = {}
    for k, action in enumerate(actions):
        dying = ending.setdefault(k, [])
        if isinstance(action, Operation) and (target := action.target) not in taken and not target.is_staged:
            wanted = target.layout
            alike = [value for value in dying if value.layout == wanted and value in action.sources]
            fitting = [n for n in free if layouts[n].dims == wanted.dims]
            if alike:
                dying.remove(alike[0])
                taken[target] = taken[alike[0]]
            elif fitting:  # the narrowest that is wide enough, or else the widest, which grows
                sizes = {n: layouts[n].itemsize - wanted.itemsize for n in fitting}
                taken[target] = number = min(fitting, key=lambda n: (sizes[n] < 0, abs(sizes[n])))
                layouts[number] = max(layouts[number], wanted, key=lambda layout: layout.itemsize)
                free.remove(number)
            else:
                taken[target] = len(layouts)
                layouts.append(wanted)
            ending.setdefault(last[target], []).append(target)
        free += [taken[value] for value in dying]
    return Slots(tuple(layouts), taken)


def _touched(action: Action) -> list[Value]:
    return [*read_by(action), action.target if isinstance(action, Operation) else action.value]


def needed_dtypes(operation: Operation) -> frozenset[str]:
    typed = (x for x in (operation.target, *operation.sources) if not isinstance(x, Affine))
    return frozenset(() if operation.name in MOVES else (x.dtype.name for x in typed))


def summary(program: TileProgram) -> Code:
    work: dict[Work, Work] = {}
    for section in (program.before, program.steps, program.after):
        for x in (action for action in section if isinstance(action, Operation)):
            itemsize = max(value.dtype.itemsize for value in _touched(x))
            key = Work(x.axes, needed_dtypes(x), itemsize, 0, 0, x.folds, section is program.steps, x.carries)
            own = work.get(key, key)
            work[key] = replace(own, cycles=own.cycles + cycles(x.name), count=own.count + 1)
    transfers = [action for action in program.actions if isinstance(action, Transfer)]
    sums = next(iter(program.states.values()))[0] if program.factors else None
    return Code(
        _gathered([transfer.value.layout for transfer in transfers]),
        tuple(
            replace(layout, copies=count) for layout, count in Counter(assign_slots(program).layouts).items()
        ),
        tuple(work.values()),
        _held(program.steps),
        tuple(factor.load.value.layout for factor in program.factors),
        sums.layout if sums and not sums.layout.written else None,
        bool(sums) and plain_store(program) is not None,
    )


def plain_store(program: TileProgram) -> Transfer | None:
    """The store of a matrix unit's sums, if all that follows the product is that, perhaps after rounding."""
    *others, store = program.after
    ((sums,),) = program.states.values()
    if not isinstance(store, Transfer) or not all(isinstance(x, Operation) for x in others):
        return None
    names = [x.name for x in others if isinstance(x, Operation) and x.name not in MOVES]
    is_rounding = names == ["cast"] and sums.dtype.kind == "f" and "float" in store.value.dtype.name
    return store if not names or is_rounding else None


def _gathered(layouts: Sequence[Operand]) -> tuple[Operand, ...]:
    names: dict[Operand, list[str]] = {}
    for layout in layouts:
        names.setdefault(replace(layout, names=()), []).extend(layout.names)
    return tuple(replace(layout, names=tuple(own)) for layout, own in names.items())


def _held(actions: Sequence[Action]) -> float:
    """The largest share of the work over all axes that lies between the first and the last use of a load."""
    operations = [action for action in actions if isinstance(action, Operation)]
    rank, total = max((len(operation.axes) for operation in operations), default=0), 0.0
    first: dict[Value, float] = {}
    spans = [0.0]
    for operation in operations:
        loaded = [
            x for x in read_by(operation) if x.is_staged and not x.layout.written and len(x.layout.axes) == rank
        ]
        for value in loaded:
            first.setdefault(value, total)
        total += cycles(operation.name) * (len(operation.axes) == rank)
        spans += [total - first[value] for value in loaded]
    return max(spans) / total if total else 1
