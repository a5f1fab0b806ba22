"""A model as the rest of akgpy sees it: declared inputs, and a graph for their shapes."""

import contextlib
import itertools
from collections.abc import Collection, Mapping, Sequence

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.composite.description import located
from akgpy.frontends.onnx.building import Builder
from akgpy.frontends.onnx.folding import Folder, ValueNeededError
from akgpy.frontends.onnx.inputs import Input, declared, examples, fitted
from akgpy.frontends.onnx.reading import Reader, quoted
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph, OpenGraph, Shape, Tensor

_EXAMPLE_TRIES = 40


def parsed(content: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
        return model
    except DecodeError:
        raise AkgError(
            "not text, and not a valid ONNX model: it is damaged or cut short; copy it again"
        ) from None


class Model:
    """External data are read from beside ``path``. All graphs of one model share its weights."""

    def __init__(self, proto: onnx.ModelProto, path: str | None = None) -> None:
        if not proto.graph.output:
            raise AkgError("the ONNX model has no graph with outputs; the file may be cut short")
        self._reader = Reader(proto, path)
        self._body = self._reader.graph(proto.graph, self._reader.opsets)
        if len(set(self._body.inputs)) < len(self._body.inputs):
            raise AkgError("two of the model's inputs have one name")
        self.name = str(proto.graph.name) or "model"
        self.outputs = self._body.outputs
        self._all_inputs = tuple(map(declared, proto.graph.input))
        #: Those without an initializer.
        self.inputs = tuple(x for x in self._all_inputs if x.name not in self._body.weights)

    def bind(
        self, inputs: Sequence[Input], shapes: Sequence[Shape], values: Mapping[int, Array]
    ) -> tuple[Graph, tuple[int, ...]]:
        """The graph for these shapes, and the positions of the ``values`` that it is specialised for."""
        tensors = tuple(
            ops.placeholder(shape, x.dtype, str(x.name))
            for x, shape in zip(inputs, fitted(inputs, shapes), strict=True)
        )
        folder = Folder({tensors[k]: value for k, value in values.items()})
        given = {x.name: tensor for x, tensor in zip(inputs, tensors, strict=True)}
        results = Builder(self._reader, folder).run(self._body, given, {}, self.outputs)
        outputs = []
        for name, result in zip(self.outputs, results, strict=True):
            if not isinstance(result, Tensor):
                raise AkgError(f"the output {quoted(name)} is no tensor; sequences are supported only inside")
            outputs.append(result)
        used = tuple(k for k in values if tensors[k] in folder.used)
        return Graph(tensors, tuple(outputs), name=self.name), used

    def graph(self, place: str, extents: Mapping[str, int]) -> Graph | OpenGraph:
        """With the named ``extents`` fixed. The errors of later binds start with ``place``."""
        _check_extents(extents, self.inputs)
        inputs = [x.with_extents(extents) for x in self.inputs]
        if unranked := [x.name for x in inputs if x.extents is None]:
            raise AkgError(
                f"the input {quoted(unranked[0])} declares no shape; give it one, or use akgpy.onnx_backend"
            )
        return self.opened(inputs, self._example(inputs), place)

    def opened(self, inputs: Sequence[Input], example: Graph, place: str = "") -> Graph | OpenGraph:
        """``example``, if the inputs allow no other shapes than its."""
        declared = [x.extents or () for x in inputs]
        shapes = tuple(tuple(n if isinstance(n, int) else None for n in shape) for shape in declared)
        names = tuple(tuple(n if isinstance(n, str) else None for n in shape) for shape in declared)

        def bind(shapes: Sequence[Shape]) -> Graph:
            with located(place) if place else contextlib.nullcontext():
                return self.bind(inputs, shapes, {})[0]

        return OpenGraph(shapes, bind, example, names) if any(None in shape for shape in shapes) else example

    def named(self, names: Collection[str]) -> tuple[Input, ...]:
        """The inputs of these names, among which may be some that have an initializer."""
        found = tuple(x for x in self._all_inputs if x.name in names)
        if len(found) < len(names) or any(x.name not in names for x in self.inputs):
            wanted, given = (", ".join(map(quoted, group)) for group in ([x.name for x in self.inputs], names))
            raise AkgError(f"the model's inputs are {wanted or 'none'}, not {given or 'none'}")
        return found

    def _example(self, inputs: Sequence[Input]) -> Graph:
        fixed = (n for x in inputs for n in x.extents or () if isinstance(n, int))
        mentioned = itertools.chain(fixed, (n for x in self._body.weights.values() for n in x.shape))
        errors: dict[tuple[Shape, ...], AkgError] = {}
        for shapes in itertools.islice(examples(inputs, filter(None, mentioned)), _EXAMPLE_TRIES):
            try:
                if tuple(shapes) not in errors:
                    return self.bind(inputs, shapes, {})[0]
            except ValueNeededError:
                raise
            except AkgError as error:
                errors[tuple(shapes)] = error
        tried, first = next(iter(errors.items()))
        if len(errors) == 1:
            raise first
        raise AkgError(
            f"{first} (with the inputs {', '.join(str(list(shape)) for shape in tried)}; "
            "if only other extents fit, give them by name, as extents= or --extents)"
        )


def _check_extents(extents: Mapping[str, int], inputs: Sequence[Input]) -> None:
    names = dict.fromkeys(n for x in inputs for n in x.extents or () if isinstance(n, str))
    for name, value in extents.items():
        if name not in names:
            raise AkgError(f"it has no extent {name!r}; its named extents are: {', '.join(names) or 'none'}")
        if type(value) is not int or value < 0:
            raise AkgError(f"the extent {name!r} must be an int of 0 or more, not {value!r}")
