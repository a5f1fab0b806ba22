"""Runs a model's nodes on symbolic tensors, which gives its graph for one set of shapes."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence

from onnx import TensorProto

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.composite.description import located
from akgpy.frontends.onnx.call import Call
from akgpy.frontends.onnx.folding import Folder
from akgpy.frontends.onnx.nodes import Body, Node, Schema, Value
from akgpy.frontends.onnx.reading import Reader, quoted
from akgpy.frontends.onnx.table import RULES
from akgpy.frontends.onnx.weights import CODES
from akgpy.ir.graph import Tensor

MAX_DEPTH = 32  # of subgraphs and functions
MAX_NODES = 200_000  # with loops unrolled and functions expanded

_TYPES = {dtype: f"tensor({TensorProto.DataType.Name(code).lower()})" for dtype, code in CODES.items()}


class Builder:
    def __init__(self, reader: Reader, folder: Folder) -> None:
        self._reader, self._folder = reader, folder
        self._depth = self._count = 0

    def run(
        self, body: Body, given: Mapping[str, Value], around: Mapping[str, Value], outputs: Sequence[str]
    ) -> list[Value]:
        """The values of ``outputs``. What is ``given`` takes the place of an initializer of that name."""
        if self._depth > MAX_DEPTH:
            raise AkgError(f"subgraphs and functions are nested more than {MAX_DEPTH} deep, or call themselves")
        self._count += len(body.nodes)
        if self._count > MAX_NODES:
            raise AkgError(f"with its loops and functions written out, the model has over {MAX_NODES} nodes")
        values: ChainMap[str, Value] = ChainMap({**body.weights, **given}, around)  # type: ignore[arg-type]
        self._depth += 1
        try:
            for node in body.nodes:
                # Tensors take the outermost node as their origin; errors also name the inner ones.
                with (
                    ops.origin(node.label),
                    located(node.label) if self._depth > 1 else contextlib.nullcontext(),
                ):
                    self._evaluate(node, values)
        finally:
            self._depth -= 1
        return [_looked_up(name, values) for name in outputs]

    def _evaluate(self, node: Node, values: ChainMap[str, Value]) -> None:
        operands = [_looked_up(name, values) for name in node.inputs]
        if node.schema is not None:
            _check_types(node, node.schema, operands)
        if node.schema is not None and node.proto is None:
            made = RULES[node.kind](
                Call(node, node.schema, operands, self._folder, functools.partial(self._subgraph, values))
            )
            results = made if isinstance(made, list) else [made]
        else:
            body = self._reader.expansion(node, operands)
            if len(operands) > len(body.inputs):
                raise AkgError(f"it has {len(operands)} inputs, but its function takes {len(body.inputs)}")
            given = dict.fromkeys(body.inputs) | dict(zip(body.inputs, operands, strict=False))
            wanted = [name and inner for name, inner in zip(node.outputs, body.outputs, strict=False)]
            results = self.run(body, given, {}, wanted)
        if any(node.outputs[len(results) :]):
            raise AkgError(f"it names {len(node.outputs)} outputs, but has {len(results)}")
        for name, x in zip(node.outputs, results, strict=False):
            values[name] = self._folder.simplified(x) if isinstance(x, Tensor) else x

    def _subgraph(self, around: Mapping[str, Value], body: Body, operands: Sequence[Value]) -> list[Value]:
        if len(operands) > len(body.inputs) or not body.weights.keys() >= set(body.inputs[len(operands) :]):
            raise AkgError(f"its subgraph takes {len(body.inputs)} inputs, not {len(operands)}")
        return self.run(body, dict(zip(body.inputs, operands, strict=False)), around, body.outputs)


def _looked_up(name: str, values: Mapping[str, Value]) -> Value:
    try:
        return values[name] if name else None
    except KeyError:
        raise AkgError(f"no input, initializer or node gives the value {quoted(name)}") from None


def _check_types(node: Node, schema: Schema, operands: Sequence[Value]) -> None:
    firsts: dict[str, Tensor] = {}
    for k, x in enumerate(operands):
        formal = schema.inputs[min(k, len(schema.inputs) - 1)]
        if x is None and formal.is_required and not any(t.startswith("optional") for t in formal.types):
            raise AkgError(f"its input {formal.name} is missing")
        if not isinstance(x, Tensor):
            continue
        if not {_TYPES[x.dtype], f"optional({_TYPES[x.dtype]})"} & formal.types:
            raise AkgError(f"in opset {node.opset} its input {formal.name} cannot be a tensor of {x.dtype}")
        first = firsts.setdefault(formal.group, x) if formal.group else x
        if first.dtype != x.dtype:
            raise AkgError(f"its inputs are {first.dtype} and {x.dtype}, but must have one type; add a Cast")
