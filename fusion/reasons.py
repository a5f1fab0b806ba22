"""Why fusion decided as it did. Each pass notes its reason at the place where it decides."""

import enum
from dataclasses import dataclass

from akgpy.ir.graph import Tensor


class Cause(enum.Enum):
    """The names are part of the saved form of an explanation; the sentences are not."""

    # A tensor is not stored.
    USED_ONCE = "no element is computed twice"
    ONE_VALUE = "a single value is computed outside all loops"
    VIEW = "it only picks elements of another tensor"
    RECOMPUTING_PAYS = "computing it again is predicted to cost a core no more than storing it"
    TUNED_INLINE = "a search has it computed in its readers"
    # A tensor is stored.
    TUNED = "a search has it stored"
    RESULT = "a result is always stored"
    REDUCTION = "a reduction is always stored"
    SCATTER = "a scatter is always stored"
    CONSTANT = "it follows from constants, so it is kept between calls"
    BRANCHES = "it holds a branch, which each reader would copy"
    MANY_PLACES = "it is read in too many places to copy its code"
    FACTOR = "a contraction would compute it again for each use"
    LOOPED = "a loop would compute it, or pick it apart, again for each term"
    TURNED = (
        "a contraction or a loop could load it only one element at a time, so it is copied in another order"
    )
    MATRIX = "a matrix unit takes its factors from memory, and cannot compute them"
    STORING_PAYS = "computing it again is predicted to cost a core more than storing it"
    LONG_EXPRESSION = "its expression is too long to inline"
    RESHAPE = "it is read through a reshape whose axes do not factor"
    # Two nests join, or do not.
    NEST_PAYS = "one nest is predicted to be no slower"
    NEST_SLOWER = "one nest is predicted to be slower"
    DEPENDENCE = "a dependence forbids it, as an element is read at another point than it is written"
    AXES = "their axes do not align, as each has one that the other lacks"
    PACKED = "a contraction needs its factors whole before its first step"
    REGISTERS = "a contraction's register tile has no room for the other work"
    NEST_SIZE = "one nest would be over the size limit"
    BETWEEN = "too many other nests must run between the two"
    NOT_TRIED = "the reader tried only the nests of its larger operands"
    ALONE = "a scatter, a check of subscripts, a delayed update or an attention needs a nest of its own"
    SETUP = "one runs once for all calls, and the other in every call"
    DOES_NOT_FIT = "one nest does not fit the buffer"
    # A nest runs in slices with those that read it, or does not.
    SLICES_PAY = "slices are predicted to be faster"
    ONLINE = "the softmax is taken online, so its scores are never stored whole"
    FORMULA = "it follows from its subscripts alone, so each slice computes its own part"
    SLICES_SLOWER = "slices are not predicted to gain enough"
    SHARED = "the online softmax leaves out what many of its scores share"
    IN_CACHE = "what passes stays in a core's cache anyway"
    UNCUT = "no cut of the last result into slices helps"
    OPEN = "at small values of its open extents there would be too few slices"
    NEEDED_WHOLE = "it is needed whole, as a result or by another reader"
    CHAIN_SIZE = "the chain of nests in one slice would be over the size limit"
    UNSLICEABLE = "slices take no scatter, ragged loop, check, update or setup, and end in one result"


@dataclass(frozen=True, slots=True)
class Reason:
    cause: Cause
    # The predicted times that were compared. For a stored tensor, only the costs that differ.
    fused_seconds: float | None = None
    apart_seconds: float | None = None
    detail: str = ""


#: Why the writer of a buffer does or does not share a nest with a reader, by that buffer and the reader's.
Joins = dict[tuple[Tensor, Tensor], Reason]


@dataclass(frozen=True)
class Verdicts:
    """What was noted while the nests were formed, by the buffers that they write."""

    joins: Joins
    slices: dict[Tensor, Reason]  # empty where none were sought
