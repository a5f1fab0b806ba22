"""The ``onnx.backend`` interface. Options of ``prepare`` are those of ``akgpy.compile``.

Unlike ``akgpy.load``, it sees the arguments before it compiles. So the values of a small input may decide
a shape, as the target of a Reshape does; each such value then gets a program of its own.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import akgpy.frontends.onnx  # noqa: F401  # it names the extra if that is missing
from akgpy.locks import Lock

# isort: split
import onnx
from onnx import helper
from onnx.backend import base

from akgpy import pipeline
from akgpy.errors import AkgError
from akgpy.frontends import files
from akgpy.frontends.onnx.call import MAX_LISTED
from akgpy.frontends.onnx.folding import ValueNeededError
from akgpy.frontends.onnx.inputs import Input, fitted
from akgpy.frontends.onnx.model import Model, parsed
from akgpy.frontends.onnx.reading import quoted
from akgpy.frontends.onnx.support import NEWEST_OPSET
from akgpy.frontends.onnx.weights import CODES
from akgpy.ir.dtypes import Array, as_dtype
from akgpy.ir.graph import Shape, Tensor
from akgpy.runtime.arguments import accepted, as_array, shape_of
from akgpy.runtime.program import Program, remembered

__all__ = ["Backend", "Prepared", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TOLERANCES = ("rtol", "atol")  # which onnx's test runner hands on


class _Programs:
    """The programs for one list of a model's inputs."""

    def __init__(self, model: Model, inputs: Sequence[Input], options: Mapping[str, Any]) -> None:
        self._model, self._inputs, self._options = model, inputs, options
        self._general: Program | None = None  # for all shapes that need no values
        self._needs: dict[tuple[Shape, ...], dict[tuple[int, ...], None]] = {}  # inputs whose values count
        self._special: dict[object, Program] = {}
        self._lock = Lock()

    def run(self, given: Sequence[Any]) -> tuple[Array, ...]:
        names = [f"the input {quoted(x.name)}" for x in self._inputs]
        found = [shape_of(x, names[k] if k < len(names) else f"argument {k}") for k, x in enumerate(given)]
        shapes = tuple(fitted(self._inputs, found))
        arrays = [
            accepted(value, Tensor(shape, x.dtype), name)
            for value, shape, x, name in zip(given, shapes, self._inputs, names, strict=True)
        ]
        if self._general is not None and shapes not in self._needs:
            with contextlib.suppress(ValueNeededError):
                return self._general(*arrays)
        with self._lock:
            program = self._program(shapes, arrays)
        return program(*arrays)

    def _program(self, shapes: tuple[Shape, ...], arrays: Sequence[Array]) -> Program:
        def key(used: tuple[int, ...]) -> object:
            return shapes, used, *(arrays[k].tobytes() for k in used)

        for used in self._needs.get(shapes, ()):
            if (known := self._special.get(key(used))) is not None:
                return known
        small = {k: x for k, x in enumerate(arrays) if x.size <= MAX_LISTED}
        graph, used = self._model.bind(self._inputs, shapes, small)
        if not used and all(x.extents is not None for x in self._inputs):
            self._general = pipeline.compile(self._model.opened(self._inputs, graph), **self._options)
            return self._general
        remembered(self._needs, shapes, dict)[used] = None
        return remembered(self._special, key(used), lambda: pipeline.compile(graph, **self._options))


class Prepared(base.BackendRep):
    """A model that has been read and checked. It compiles when it first runs."""

    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._programs: dict[tuple[Input, ...], _Programs] = {}
        self._outputs = base.namedtupledict("Outputs", model.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """``inputs`` is a list, a dict by name, or one array. The outputs go by position and by name."""
        if kwargs:
            raise AkgError(f"run takes no option {next(iter(kwargs))!r}; give options to prepare")
        declared = self._model.inputs
        if isinstance(inputs, Mapping):
            declared = self._model.named(inputs.keys())
            inputs = [inputs[x.name] for x in declared]
        programs = remembered(self._programs, declared, lambda: _Programs(self._model, declared, self._options))
        results: tuple[Array, ...] = self._outputs(
            *programs.run(inputs if isinstance(inputs, list | tuple) else [inputs])
        )
        return results


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether arguments may lie there. The option ``hardware`` says where the kernels run."""
        return device in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether ``prepare`` accepts the model's operators and types."""
        try:
            cls.prepare(model, device, **kwargs)
        except AkgError:
            return False
        return True

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | bytes | str | os.PathLike[str], device: str = "CPU", **kwargs: Any
    ) -> Prepared:
        if not cls.supports_device(device):
            raise AkgError(f"the device {device!r} is not supported; use 'CPU', and name a GPU as hardware=")
        if isinstance(model, str | os.PathLike):
            read = files.onnx_model(os.fsdecode(model))
        elif isinstance(model, onnx.ModelProto | bytes):
            read = Model(parsed(model) if isinstance(model, bytes) else model)
        else:
            raise AkgError(f"prepare takes an ONNX model, its bytes or its path, not a {type(model).__name__}")
        return Prepared(read, {name: value for name, value in kwargs.items() if name not in _TOLERANCES})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Array, ...]:
        """``inputs`` has an array for each input that the node names. ``opset_version`` is an option."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise AkgError(f"the node takes {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: as_array(value, f"the input {quoted(name)}") for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, CODES[as_dtype(x.dtype)], x.shape)
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = kwargs.pop("opset_version", min(onnx.defs.onnx_opset_version(), NEWEST_OPSET))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
