"""The memories through which a nest's data pass, and the units that work on them."""

import itertools
from collections.abc import Collection, Sequence

from akgpy.errors import AkgError
from akgpy.hwmodels.paths import Path
from akgpy.tiling.machine import Machine
from akgpy.tiling.staging import Engine, Store

Route = tuple[str, ...]  # memories, in the order of the copies

_MOST_SIDES = 4  # vector cores that serve one matrix core


class Routes:
    """``workspace`` is the memory in which vector and scalar units work."""

    def __init__(self, machine: Machine, engine: Engine, general: Engine | None, *, is_plain: bool) -> None:
        assert machine.staging is not None
        self.main, engines = machine.levels[0].name, machine.staging.engines
        self.paths = {(path.start, path.end): path for path in machine.staging.paths}
        self.stores: dict[str, Store] = {}
        for store in (store for own in (engine, general or engine) for store in own.stores):
            self.stores[store.name] = min(self.stores.get(store.name, store), store, key=lambda s: s.capacity)

        self.workspace = _workspace(general) if general else next(s for s in engine.stores if s.is_first)
        self.units = [
            e for e in engines if e.unit.kind != "matrix" and _workspace(e).name == self.workspace.name
        ]
        self.inward = self._route(self.main, self.workspace.name)
        self.outward = self._route(self.workspace.name, self.main)
        self.cores, self.sides = engine.cores, 0
        self.factors: list[Route] = []
        self.results: Route = ()  # from a matrix unit to the workspace
        self.has_direct_drain = self.is_direct = False
        if engine.unit.kind == "matrix":
            for role in ("left", "right"):
                own = [store.name for store in engine.stores if role in store.roles]
                self.factors.append((self.main, *own, *own[: len(own) == 1]))  # the last copy makes blocks
            home = engine.home.name
            self.results = self._route(home, self.workspace.name)
            self.has_direct_drain = (home, self.main) in self.paths and home != self.workspace.name
            self.is_direct = self.has_direct_drain and is_plain
            if general and not self.is_direct:
                self.cores = min(engine.cores, general.cores)
                self.sides = min(_MOST_SIDES, general.cores // self.cores) * (self.main in self.results)

    def _route(self, start: str, end: str) -> Route:
        """The shortest. Where there is none, a plan assumes a direct copy, and no program is made of it."""
        routes: dict[str, Route] = {start: (start,) if start != end else (start, start)}
        for at in (pending := [start]):
            for a, b in self.paths:
                if a == at and b not in routes and (b in self.stores or b == self.main):
                    routes[b] = (*routes[a], b)
                    pending.append(b)
        return routes.get(end, (start, end))

    def path(self, start: str, end: str) -> Path:
        return self.paths.get((start, end)) or Path(start, end, self.workspace.supply, 0)

    def along(self, route: Sequence[str]) -> list[Path]:
        return [self.path(*ends) for ends in itertools.pairwise(route)]

    def unit_for(self, dtypes: Collection[str]) -> Engine:
        """A vector unit's masks are its bools."""
        needed = set(dtypes) - {"bool"}
        able = [e for e in self.units if not e.unit.dtypes or needed <= set(e.unit.dtypes)]
        if not able:
            raise AkgError(
                f"no unit of {self.workspace.name} computes with {' and '.join(sorted(dtypes)) or 'bytes'}; "
                "add that to the dtypes of its vector unit, or give it a scalar unit"
            )
        return max(able, key=lambda e: (e.unit.kind == "vector", e.rate * e.unit.width))


def _workspace(engine: Engine) -> Store:
    """An instruction streams its tile through the registers by itself."""
    return next((store for store in reversed(engine.stores) if not store.is_registers), engine.home)
