"""Turns ONNX's messages into checked nodes, and expands functions."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, helper

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.composite.description import located
from akgpy.frontends.onnx import weights
from akgpy.frontends.onnx.nodes import Body, Node, Opsets, Schema, Value, schema_of
from akgpy.frontends.onnx.support import domain_of, function_key, opsets_of, require_support
from akgpy.frontends.onnx.table import RULES
from akgpy.ir.graph import Tensor
from akgpy.words import printable

_MOST_EXPANSIONS = 4096  # that are remembered


class Reader:
    """Reads one model. It keeps no part of ``model``, which would keep a second copy of all weights alive."""

    def __init__(self, model: onnx.ModelProto, path: str | None) -> None:
        self._path, self.opsets = path, opsets_of(model)
        self._functions = {(domain_of(f), f.name, f.overload): _copy(f) for f in model.functions}
        self._expansions: dict[Hashable, Body] = {}
        require_support(model.graph.node, self.opsets, self._functions)

    def graph(self, proto: onnx.GraphProto, opsets: Opsets) -> Body:
        stored = {}
        for name, tensor in [
            *((dense.name, dense) for dense in proto.initializer),
            *((sparse.values.name, sparse) for sparse in proto.sparse_initializer),
        ]:
            with ops.origin(f"the initializer {quoted(name)}"):
                stored[name] = weights.stored(tensor, self._path)
        inputs, outputs = [x.name for x in proto.input], [x.name for x in proto.output]
        return _body(inputs, outputs, stored, [self._node(node, opsets) for node in proto.node])

    def expansion(self, node: Node, operands: Sequence[Value]) -> Body:
        """The body of the function that ``node`` calls, with the node's attributes in it."""
        assert node.proto is not None
        given = {attribute.name: attribute for attribute in node.proto.attribute}
        source = function_key(node.proto) if node.schema is None else _standard_body(node, operands)
        key = source, tuple(attribute.SerializeToString() for attribute in given.values())
        if (body := self._expansions.get(key)) is None:
            if isinstance(source, bytes):
                assert node.schema is not None
                function = onnx.FunctionProto.FromString(source)
                defaults = {
                    k: a.default_value for k, a in node.schema.attributes.items() if a.default_value.name
                }
            else:
                function = _copy(self._functions[source])
                defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            opsets = self.opsets | opsets_of(function)
            _substitute(function.node, defaults | given)
            require_support(function.node, opsets, self._functions)
            body = _body(function.input, function.output, {}, [self._node(n, opsets) for n in function.node])
            if len(self._expansions) < _MOST_EXPANSIONS:
                self._expansions[key] = body
        return body

    def _node(self, proto: onnx.NodeProto, opsets: Opsets) -> Node:
        kind, domain = str(proto.op_type), domain_of(proto)
        label = f"{printable(kind)} {quoted(proto.name or next(iter(proto.output), ''))}"
        opset, is_local = opsets.get(domain, 0), function_key(proto) in self._functions
        schema = None if is_local else schema_of(domain, kind, opset)
        has_rule = schema is not None and not domain and kind in RULES
        attributes = {}
        with located(label):
            if schema is not None:
                _check(proto, schema)
            if schema is not None and has_rule:
                given = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.name}
                given |= {attribute.name: attribute for attribute in proto.attribute}
                attributes = {name: self._value(attribute, opsets) for name, attribute in given.items()}
        inputs, outputs = tuple(proto.input), tuple(proto.output)
        return Node(kind, label, inputs, outputs, opset, schema, attributes, None if has_rule else _copy(proto))

    def _value(self, attribute: AttributeProto, opsets: Opsets) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(value, opsets)
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return weights.stored(value, self._path)
            case AttributeProto.STRING:
                return value.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [word.decode(errors="replace") for word in value]
        return value


def quoted(name: str) -> str:
    return f'"{printable(str(name))}"'


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _check(proto: onnx.NodeProto, schema: Schema) -> None:
    source = schema.source
    for noun, count, least, most in (
        ("inputs", len(proto.input), source.min_input, source.max_input),
        ("outputs", len(proto.output), source.min_output, source.max_output),
    ):
        if not least <= count <= most:
            raise AkgError(
                f"it has {count} {noun}, but takes at {'least' if count < least else 'most'} "
                f"{least if count < least else most}"
            )
    for attribute in proto.attribute:
        wanted = schema.attributes.get(attribute.name)
        if wanted is None:
            raise AkgError(f"version {schema.version} of it has no attribute {quoted(attribute.name)}")
        if attribute.type != wanted.type.value or attribute.ref_attr_name:
            raise AkgError(f"its attribute {attribute.name} must be of the type {wanted.type.name}")
    given = {attribute.name for attribute in proto.attribute}
    if absent := [name for name, wanted in schema.attributes.items() if wanted.required and name not in given]:
        raise AkgError(f"it needs the attribute {min(absent)}")


def _standard_body(node: Node, operands: Sequence[Value]) -> bytes:
    """The function that the standard defines for the node, which may depend on its operands' types."""
    assert node.schema is not None and node.proto is not None
    source = node.schema.source
    fixed, dependent = source.function_opset_versions, source.context_dependent_function_opset_versions
    versions = [*fixed, *dependent]
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    if version in fixed:
        return bytes(source.get_function_with_opset_version(version))
    types = [_type(x).SerializeToString() for x in operands]
    try:
        body = source.get_context_dependent_function_with_opset_version(
            version, node.proto.SerializeToString(), types
        )
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise AkgError(f"the standard does not define it for these inputs and attributes: {error}") from None
    if not onnx.FunctionProto.FromString(body).node:
        raise AkgError("the standard does not define it for these inputs and attributes")
    return bytes(body)


def _type(x: Value) -> onnx.TypeProto:
    if isinstance(x, Tensor):
        return helper.make_tensor_type_proto(weights.CODES[x.dtype], x.shape)
    return helper.make_sequence_type_proto(_type(x[0])) if x else onnx.TypeProto()


def _substitute(nodes: Iterable[onnx.NodeProto], values: Mapping[str, AttributeProto]) -> None:
    """Put a call's attributes where its function refers to them. One that is not given is left out."""
    for node in nodes:
        for k, attribute in reversed(list(enumerate(node.attribute))):
            if not attribute.ref_attr_name:
                _substitute(attribute.g.node, values)
            elif attribute.ref_attr_name in values:
                name = attribute.name
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = str(name)
            else:
                del node.attribute[k]


def _body(
    inputs: Sequence[str], outputs: Sequence[str], stored: Mapping[str, Tensor], nodes: list[Node]
) -> Body:
    """Sorts the nodes, and keeps their order where it is right already."""
    outside = {*inputs, *stored}
    makers: dict[str, int] = {}
    for k, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in outside:
                raise AkgError(f"{node.label}: the value {quoted(name)} is defined twice")
            makers[name] = k
    reads = [
        {*node.inputs}.union(*(x.captured for x in node.attributes.values() if isinstance(x, Body))) - {""}
        for node in nodes
    ]
    waiting = [{makers[name] for name in names if name in makers} for names in reads]
    readers = defaultdict(list)
    for k, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(k)
    ready, order = [k for k, sources in enumerate(waiting) if not sources], []
    while ready:
        order.append(done := heapq.heappop(ready))
        for k in readers[done]:
            waiting[k].remove(done)
            if not waiting[k]:
                heapq.heappush(ready, k)
    if len(order) < len(nodes):
        at, seen = next(k for k, sources in enumerate(waiting) if sources), set()
        while at not in seen:
            seen.add(at)
            at = min(waiting[at])
        raise AkgError(f"{nodes[at].label}: it depends on its own result; a graph cannot have a cycle")
    captured = frozenset(outputs).union(*reads) - outside - makers.keys()
    return Body(tuple(inputs), tuple(outputs), stored, tuple(nodes[k] for k in order), captured)
