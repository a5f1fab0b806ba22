"""Which operators are supported, told from the nodes alone and before any weight is read."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from akgpy.errors import AkgError
from akgpy.frontends.onnx.nodes import Opsets, schema_of
from akgpy.frontends.onnx.table import RULES
from akgpy.words import counted, printable

OLDEST_OPSET = 7
NEWEST_OPSET = 29

#: A function of the model's own, by domain, name and overload.
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]

_WITH_UNSUPPORTED_BODY = ("Bernoulli",)


def domain_of(proto: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def function_key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def require_support(nodes: Iterable[onnx.NodeProto], opsets: Opsets, functions: Functions) -> None:
    """Raise one error for all unsupported operators, in subgraphs and called functions too."""
    missing: Counter[str] = Counter()
    pending, called = [(node, opsets) for node in nodes], set()
    for node, versions in pending:
        pending += [(inner, versions) for attribute in node.attribute for inner in attribute.g.node]
        key = function_key(node)
        if key not in functions:
            missing.update(_lack(key[0], str(node.op_type), versions))
        elif key not in called:
            called.add(key)
            pending += [(inner, {**versions, **opsets_of(functions[key])}) for inner in functions[key].node]
    if missing:
        listed = ", ".join(f"{printable(name)} ({counted(n, 'node')})" for name, n in sorted(missing.items()))
        raise AkgError(
            f"{counted(len(missing), 'unsupported operator')}: {listed}; "
            "export the model without them, or cut it there with onnx.utils.extract_model"
        )


def _lack(domain: str, kind: str, opsets: Opsets) -> list[str]:
    """The operator's name, if it is not supported."""
    name, opset = f"{domain}.{kind}" if domain else kind, opsets.get(domain, 0)
    if not domain and not 1 <= opset <= onnx.defs.onnx_opset_version():
        raise AkgError(
            f"it asks for opset {opset}, but the onnx package here knows those up to "
            f"{onnx.defs.onnx_opset_version()}; upgrade that, or export the model with a lower opset"
            if opset
            else "it names no opset for the standard operators; the file may be cut short"
        )
    schema = schema_of(domain, kind, opset)
    if schema is None:
        return [f"{name} in opset {opset}" if not domain and kind in RULES else name]
    if not domain:
        later = schema_of(domain, kind, max(opset, OLDEST_OPSET))
        if later is None or later.version != schema.version or schema.version > NEWEST_OPSET:
            return [f"{name} in opset {opset}"]
    has_body = schema.source.has_function or schema.source.has_context_dependent_function
    return [] if name in RULES or (has_body and name not in _WITH_UNSUPPORTED_BODY) else [name]
