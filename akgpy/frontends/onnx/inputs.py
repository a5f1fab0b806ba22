"""The inputs that a model declares, and extents for those that it leaves open."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from akgpy.errors import AkgError
from akgpy.frontends.composite.description import located
from akgpy.frontends.onnx.reading import quoted
from akgpy.frontends.onnx.weights import dtype_of
from akgpy.ir.dtypes import DType
from akgpy.ir.graph import Shape
from akgpy.words import printable

#: A fixed extent, or the name of an open one. Where the model gives none, that is like "input.2".
Extent = int | str

_NO_NAMES = ("", "?", "-1", "None")  # what exporters write for any extent at all
_EXAMPLE_BATCH = 2
_EXAMPLE_EXTENT = 32
_OTHER_EXTENTS = (224, 1, 3)


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    dtype: DType
    extents: tuple[Extent, ...] | None  # None if even the rank is open

    def with_extents(self, values: Mapping[str, int]) -> "Input":
        extents = self.extents and tuple(values.get(n, n) if isinstance(n, str) else n for n in self.extents)
        return replace(self, extents=extents)


def declared(proto: onnx.ValueInfoProto) -> Input:
    with located(f"the input {quoted(proto.name)}"):
        if not proto.type.HasField("tensor_type"):
            raise AkgError("only tensors are supported as inputs, not sequences, maps or optionals")
        tensor = proto.type.tensor_type
        extents = tuple(_extent(n, f"{proto.name}.{axis}") for axis, n in enumerate(tensor.shape.dim))
        return Input(proto.name, dtype_of(tensor.elem_type), extents if tensor.HasField("shape") else None)


def _extent(dimension: onnx.TensorShapeProto.Dimension, place: str) -> Extent:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return place if dimension.dim_param in _NO_NAMES else str(dimension.dim_param)


def fitted(inputs: Sequence[Input], shapes: Sequence[Sequence[int]]) -> list[Shape]:
    """``shapes``, if they are what the inputs declare. One element may come with the shape () or (1,)."""
    if len(shapes) != len(inputs):
        names = ", ".join(quoted(x.name) for x in inputs)
        raise AkgError(f"the model takes {len(inputs)} inputs ({names}), not {len(shapes)}")
    found = []
    named: dict[str, tuple[int, str]] = {}
    for x, given in zip(inputs, map(tuple, shapes), strict=True):
        extents = given if x.extents is None else x.extents
        shape = (1,) * len(extents) if given in ((), (1,)) and len(extents) < 2 else given
        if len(shape) != len(extents) or any(
            isinstance(n, int) and n != have for n, have in zip(extents, shape, strict=True)
        ):
            wanted = printable(", ".join(map(str, extents)))
            raise AkgError(f"the input {quoted(x.name)} must have the shape [{wanted}], not {list(given)}")
        for n, have in zip(extents, shape, strict=True):
            if isinstance(n, str) and (first := named.setdefault(n, (have, x.name)))[0] != have:
                raise AkgError(
                    f"the extent {quoted(n)} is {first[0]} in the input {quoted(first[1])}, but {have} in "
                    f"{quoted(x.name)}; one name must have one value"
                )
        found.append(shape)
    return found


def examples(inputs: Sequence[Input], mentioned: Iterable[int]) -> Iterator[list[Shape]]:
    """Shapes to try, likeliest first. ``mentioned`` are extents that occur in the model.

    Open extents start out equal, but for a small batch. One of them may be the sum of two others, as the
    length of a mask is in a decoder with a cache, or all may have to be some extent of the weights.
    """
    keyed = [x.extents or () for x in inputs]
    keys = list(dict.fromkeys(n for extents in keyed for n in extents if isinstance(n, str)))
    batches = {extents[0] for extents in keyed if len(extents) > 1}

    def shapes(extent: int, small: Collection[object], doubled: str = "") -> list[Shape]:
        values = {key: _EXAMPLE_BATCH if key in small else extent * (1 + (key == doubled)) for key in keys}
        return [tuple(values[n] if isinstance(n, str) else n for n in extents) for extents in keyed]

    yield shapes(_EXAMPLE_EXTENT, batches)
    yield shapes(_EXAMPLE_EXTENT, ())
    yield from (shapes(_EXAMPLE_EXTENT, batches, key) for key in keys[:8])
    for extent in dict.fromkeys([*_OTHER_EXTENTS, *mentioned]):
        yield from (shapes(extent, batches), shapes(extent, ()))
