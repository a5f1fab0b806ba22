"""Moving vectors between memory and registers: contiguous, masked, strided, gathered and transposed."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from akgpy.codegen.arithmetic import Arithmetic
from akgpy.codegen.builder import Tir, Value, integer, stored_dtype, type_name
from akgpy.codegen.integers import Integers
from akgpy.ir.dtypes import BOOL, INT64, DType
from akgpy.tiling.problem import LONGEST_SHUFFLED_STRIDE, ceil_div, power_of_two_above

_WIDEST_DIRECT_SHUFFLE = 4  # vectors; LLVM lowers a shuffle of more into far too many instructions
_NARROWEST_REGISTER = 16  # bytes
_INTO_ALL_CACHES, _INTO_OUTER_CACHES, _DATA = 3, 2, 1  # as llvm.prefetch numbers them


@dataclass(frozen=True, slots=True)
class Active:
    """The lanes that may touch memory: the first ``count``, and of those the ones in ``mask``."""

    lanes: int
    count: int
    mask: Value | None = None  # set under a guard or at an open end, and then false beyond ``count``
    left: Tir | None = None  # at an open end, the number of lanes before it

    @property
    def is_full(self) -> bool:
        return self.count == self.lanes and self.mask is None


@functools.lru_cache(maxsize=1024)
def _picks(lanes: tuple[int, ...]) -> list[Tir]:
    return [integer(lane, "int32") for lane in lanes]


def _plus(address: Tir, offset: int) -> Tir:
    return tirx.Add(address, integer(offset)) if offset else address


class Vectors:
    def __init__(self, arithmetic: Arithmetic, integers: Integers) -> None:
        self.math, self.builder, self.integers = arithmetic, arithmetic.builder, integers

    def _beyond(self, buffer: Tir, address: Tir, offset: int) -> Tir:
        """For an offset that may count pitches."""
        return tirx.Add(address, self.integers.number(offset, buffer)) if offset else address

    def open_end(self, lanes: int, left: Tir) -> Active:
        numbers = tirx.Ramp(integer(0, "int32"), integer(1, "int32"), lanes)
        mask = self.builder.bind(tirx.LT(numbers, tirx.Broadcast(tirx.Cast("int32", left), lanes)), BOOL, lanes)
        return Active(lanes, lanes, mask, left)

    def mask(self, active: Active) -> Value:
        if active.mask is not None:
            return active.mask
        if active.count == active.lanes:
            return self.math.constant(True, BOOL, active.lanes)
        numbers = tirx.Ramp(integer(0, "int32"), integer(1, "int32"), active.lanes)
        return Value(
            tirx.LT(numbers, tirx.Broadcast(integer(active.count, "int32"), active.lanes)), BOOL, active.lanes
        )

    def shuffle(self, vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
        """The given lanes of the vectors laid end to end."""
        repeats = ceil_div(len(lanes), sum(x.lanes for x in vectors))  # TVM wants no fewer lanes in than out
        tir = tirx.Shuffle([x.tir for x in vectors] * repeats, _picks(tuple(lanes)))
        return self.builder.bind(tir, vectors[0].dtype, len(lanes))

    def decoded(self, x: Value, dtype: DType) -> Value:
        """A value as it is computed with, from the way it is stored."""
        return self.math.cast(x, dtype)

    def encoded(self, x: Value, lanes: int) -> Value:
        return self.math.spread(self.math.cast(x, stored_dtype(x.dtype)), lanes)

    def get(self, registers: Tir, at: Tir, dtype: DType, lanes: int) -> Value:
        return self.decoded(
            self.builder.bind(tirx.BufferLoad(registers, [at]), stored_dtype(dtype), lanes), dtype
        )

    def put(self, registers: Tir, at: Tir, x: Value, lanes: int) -> None:
        self.builder.emit(tirx.BufferStore(registers, self.encoded(x, lanes).tir, [at]))

    def _load_run(self, buffer: Tir, start: Tir, stored: DType, active: Active) -> Value:
        if active.lanes == 1:
            return self.builder.bind(tirx.BufferLoad(buffer, [start]), stored)
        run = tirx.Ramp(start, integer(1), active.lanes)
        if active.is_full:
            return self.builder.bind(tirx.BufferLoad(buffer, [run]), stored, active.lanes)
        mask, zero = self.mask(active).tir, self.math.constant(0, stored, active.lanes).tir
        loaded = tirx.op.masked_load(type_name(stored, active.lanes), buffer, run, mask)
        return self.builder.bind(tirx.Select(mask, loaded, zero), stored, active.lanes)  # the rest are poison

    def _store_run(self, buffer: Tir, start: Tir, x: Value, count: int) -> None:
        run = start if x.lanes == 1 else tirx.Ramp(start, integer(1), x.lanes)
        if count == x.lanes:
            self.builder.emit(tirx.BufferStore(buffer, x.tir, [run]))
        elif count > 1 and (count - 1) * x.dtype.itemsize % _NARROWEST_REGISTER == 0:
            # Where a mask leaves one lane of a register, LLVM stores it as it was before a narrowing cast.
            self._store_run(buffer, start, x, count - 1)
            self._store_run(buffer, _plus(start, count - 1), self.shuffle([x], [count - 1]), 1)
        elif count > 1 and "avx512bw" in self.math.features:
            mask = self.mask(Active(x.lanes, count)).tir
            self.builder.emit(tirx.Evaluate(tirx.op.masked_store(buffer, x.tir, run, mask)))
        else:  # without mask registers, a masked store is far slower than a store per power of two
            at = 0
            while at < count:
                piece = 1 << (count - at).bit_length() - 1
                self._store_run(buffer, _plus(start, at), self.shuffle([x], range(at, at + piece)), piece)
                at += piece

    def _load_runs(self, buffer: Tir, start: Tir, stored: DType, lanes: int, length: int) -> list[Value]:
        return [
            self._load_run(buffer, _plus(start, at), stored, Active(lanes, min(lanes, length - at)))
            for at in range(0, length, lanes)
        ]

    def load(self, buffer: Tir, dtype: DType, start: Tir, stride: int, active: Active) -> Value:
        """Lane k holds ``buffer[start + k * stride]``. A stride of 0 gives a scalar."""
        stored, lanes = stored_dtype(dtype), active.lanes
        if stride == 0 or stride == 1:
            x = self._load_run(buffer, start, stored, active if stride else Active(1, 1))
        elif stride == -1:
            backwards = range(lanes - 1, -1, -1)
            mask = None if active.is_full else self._reversed_mask(active)
            run = self._load_run(buffer, _plus(start, 1 - lanes), stored, Active(lanes, lanes, mask))
            x = self.shuffle([run], backwards)
        elif 1 < stride <= LONGEST_SHUFFLED_STRIDE and active.mask is None:
            runs = self._load_runs(buffer, start, stored, lanes, (active.count - 1) * stride + 1)
            x = self.shuffle(runs, [min(k, active.count - 1) * stride for k in range(lanes)])
        elif active.mask is None:
            scalars = [
                self._load_run(buffer, self._beyond(buffer, start, k * stride), stored, Active(1, 1))
                for k in range(active.count)
            ]
            x = self._joined(scalars, lanes)
        else:
            return self.gather(buffer, dtype, self.ramp(start, stride, lanes, buffer), active)
        return self.decoded(x, dtype)

    def _reversed_mask(self, active: Active) -> Value:
        bytes_ = self.encoded(self.mask(active), active.lanes)
        return self.decoded(self.shuffle([bytes_], range(active.lanes - 1, -1, -1)), BOOL)

    def ramp(self, start: Tir, stride: int, lanes: int, buffer: Tir | None = None) -> Value:
        steps = tirx.Ramp(integer(0), self.integers.number(stride, buffer), lanes)
        return self.builder.bind(tirx.Add(tirx.Broadcast(start, lanes), steps), INT64, lanes)

    def prefetch(self, buffer: Tir, address: Tir, *, writes: bool = False, nearest: bool = True) -> None:
        flags = (int(writes), _INTO_ALL_CACHES if nearest else _INTO_OUTER_CACHES, _DATA)
        arguments = (tirx.address_of(tirx.BufferLoad(buffer, [address])), *(integer(x, "int32") for x in flags))
        self.builder.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", *arguments)))

    def gather(self, buffer: Tir, dtype: DType, addresses: Value, active: Active) -> Value:
        """Lanes that are not active read address 0, which every buffer has."""
        if not active.is_full:
            addresses = self.math.select(self.mask(active), addresses, self.math.constant(0, INT64))
        x = self.builder.bind(tirx.BufferLoad(buffer, [addresses.tir]), stored_dtype(dtype), active.lanes)
        return self.decoded(x, dtype)

    def store(self, buffer: Tir, x: Value, start: Tir, stride: int, active: Active) -> None:
        """The inverse of ``load``, for lanes that are not under a guard."""
        x = self.encoded(x, active.lanes)
        if active.left is not None and stride == 1:
            run = tirx.Ramp(start, integer(1), x.lanes)
            self.builder.emit(tirx.Evaluate(tirx.op.masked_store(buffer, x.tir, run, self.mask(active).tir)))
        elif active.left is not None:
            for k in range(active.lanes - 1):
                with self.builder.when(tirx.LT(integer(k), active.left)):
                    self._store_run(buffer, self._beyond(buffer, start, k * stride), self.shuffle([x], [k]), 1)
        elif stride == 1 or active.lanes == 1:
            self._store_run(buffer, start, x, active.count)
        elif stride == -1:
            backwards = [max(active.count - 1 - k, 0) for k in range(active.lanes)]
            self._store_run(buffer, _plus(start, 1 - active.count), self.shuffle([x], backwards), active.count)
        else:
            for k in range(active.count):
                self._store_run(buffer, self._beyond(buffer, start, k * stride), self.shuffle([x], [k]), 1)

    def load_block(
        self, buffer: Tir, dtype: DType, start: Tir, stride: int, width: int, active: Active
    ) -> list[Value]:
        """``width`` vectors as stored: lane k of vector u holds ``buffer[start + k * stride + u]``."""
        stored, lanes, padded = stored_dtype(dtype), active.lanes, power_of_two_above(width)
        if stride == width and (width == padded or width < _WIDEST_DIRECT_SHUFFLE):
            runs = self._load_runs(buffer, start, stored, lanes, active.count * width)
            if width != padded:
                return [
                    self.shuffle(runs, [min(k, active.count - 1) * width + u for k in range(lanes)])
                    for u in range(width)
                ]
        else:
            rows = [
                self._load_run(buffer, self._beyond(buffer, start, k * stride), stored, Active(padded, width))
                for k in range(active.count)
            ]
            runs = [
                self._joined(rows[k : k + lanes // padded], lanes) for k in range(0, len(rows), lanes // padded)
            ]
        runs += runs[-1:] * (padded - len(runs))
        # Taking even and odd lanes apart moves the lowest bit of each element's position to the top.
        for _ in range(padded.bit_length() - 1):
            pairs = [runs[k : k + 2] for k in range(0, padded, 2)]
            runs = [self.shuffle(pair, range(odd, 2 * lanes, 2)) for odd in (0, 1) for pair in pairs]
        return runs[:width]

    def _joined(self, pieces: Sequence[Value], lanes: int) -> Value:
        filled = sum(piece.lanes for piece in pieces)
        return (
            pieces[0] if pieces[0].lanes == lanes else self.shuffle(pieces, [k % filled for k in range(lanes)])
        )

    def store_block(
        self, buffer: Tir, vectors: Sequence[Value], start: Tir, stride: int, active: Active
    ) -> None:
        """The inverse of ``load_block``."""
        lanes, width = active.lanes, len(vectors)
        padded, length = power_of_two_above(width), active.count * width
        is_dense = stride == width and (width == padded or width < _WIDEST_DIRECT_SHUFFLE)
        if is_dense and width != padded:
            picks = [at % width * lanes + at // width for at in range(width * lanes)]
            runs = [
                self.shuffle(vectors, picks[k * lanes : (k + 1) * lanes])
                for k in range(ceil_div(length, lanes))
            ]
        else:
            runs = [*vectors, *[vectors[-1]] * (padded - width)]
            zipped = [at % 2 * lanes + at // 2 for at in range(2 * lanes)]
            for _ in range(padded.bit_length() - 1):
                pairs = zip(runs[: padded // 2], runs[padded // 2 :], strict=True)
                runs = [self.shuffle(pair, half) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])]
        if is_dense:
            for run, at in zip(runs, range(0, length, lanes), strict=False):
                self._store_run(buffer, _plus(start, at), run, min(lanes, length - at))
            return
        for k in range(active.count):
            run, at = runs[k * padded // lanes], k * padded % lanes
            row = run if padded == lanes else self.shuffle([run], range(at, at + padded))
            self._store_run(buffer, self._beyond(buffer, start, k * stride), row, width)
