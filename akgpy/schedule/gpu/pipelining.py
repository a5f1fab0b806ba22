"""The loop that feeds a product. While a block multiplies one stage, the copies for the next are under way."""

from collections.abc import Callable, Sequence

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.steps import Recorder, holds


def pipeline(
    rec: Recorder,
    step: Iter,
    factors: Sequence[StagedFactor],
    multiply: Callable[[Affine], None],
    needed: Sequence[Affine] = (),
) -> None:
    """``multiply`` is given the stage. Steps at which any of ``needed`` is negative are left out."""
    stages = factors[0].stages

    def start(number: Affine) -> None:
        with rec.when(holds([step.extent - 1 - number, *(test.replace({step: number}) for test in needed)])):
            stage = rec.let(number % stages, stages)
            for factor in factors:
                factor.fill(stage, {step: number})
        rec.call("akg_commit")  # also where there is nothing to copy, since waiting counts groups

    ahead = stages - 1
    if ahead:
        with rec.loop(rec.iterator(ahead), unrolled=True) as number:
            start(number)
    with rec.loop(step):
        if ahead:
            rec.call(f"akg_wait<{ahead - 1}>")
        if ahead or step.extent > 1:
            rec.barrier()  # all are done with the stage that is filled next
        start(affine(step) + ahead)
        if not ahead:
            rec.call("akg_wait<0>")
            rec.barrier()
        with rec.when(holds(needed)):
            multiply(rec.let(affine(step) % stages, stages))
