"""Random graphs with random values, strides, options and hardware, each as a script that checks itself."""

import base64
import random
import re
import zlib
from typing import NamedTuple

import numpy as np

from akgpy.hwmodels import Hardware
from akgpy.hwmodels.changes import as_data
from contraction_checks import some_gpu, some_hardware, some_npu
from random_programs import PAIRWISE_STEPS, STEPS, RandomProgram, exact_value, laid_out, source_of

TARGETS = {"cpu": lambda seed: {"hardware": some_hardware(seed)}, "gpu": some_gpu, "npu": some_npu}
_MOST_LISTED = 40  # elements of an array that a script spells out
_WAYS = {
    "jit": "results = akgpy.jit(program, **options)(*ours)",
    "call": "results = akgpy.compile(akgpy.trace(program, *ours), **options)(*ours)",
    "out": """results = [np.ones((*x.shape, 2), x.dtype)[..., 0] for x in expected]
akgpy.compile(akgpy.trace(program, *ours), **options)(*ours, out=results)""",
    "saved": """with tempfile.TemporaryDirectory() as folder:
    akgpy.compile(akgpy.trace(program, *ours), **options).save(f"{folder}/program")
    results = akgpy.load_program(f"{folder}/program")(*ours)""",
}
_SCRIPT = """\
import base64, tempfile, zlib
from math import inf, nan
import numpy as np
import akgpy

def unpacked(text, dtype):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype)

def array(values, dtype, shape, strides=None):
    x = np.array(values, dtype).reshape(shape)
    if strides is None:
        return x
    spans = [(n - 1) * stride for n, stride in zip(shape, strides)]
    room = bytearray(sum(map(abs, spans)) + x.itemsize)
    view = np.ndarray(shape, dtype, room, -sum(min(span, 0) for span in spans), strides)
    view[...] = x
    return view

{source}
def arguments():
    return [
{arguments}    ]

options = {options}
theirs, ours = arguments(), arguments()
with np.errstate(all="ignore"):
    expected = program(*theirs)
{way}
for got, want in zip([*results, *ours], [*expected, *theirs], strict=True):
    np.testing.assert_array_equal(got, want, strict=True)
"""


class Case(NamedTuple):
    inputs: dict  # by name: the values, and the number of their layout or None
    lines: dict  # the text of each named value
    results: list
    updates: dict
    options: dict
    way: str

    @property
    def script(self):
        options = {k: x for k, x in self.options.items() if k != "constants"}
        if "constants" in self.options:
            options["constants"] = [x for x in self.options["constants"] if x in self.inputs]
        return _SCRIPT.format(
            source=source_of(self.inputs, self.lines, self.results, self.updates),
            arguments="".join(f"        {_array_text(*given)},\n" for given in self.inputs.values()),
            options="dict(" + ", ".join(f"{name}={_option_text(x)}" for name, x in options.items()) + ")",
            way=_WAYS[self.way],
        )

    def values(self):
        """By name. None unless NumPy takes the program and no order of its sums could round."""
        known = {name: x for name, (x, _) in self.inputs.items()}
        try:
            for name, text in self.lines.items():
                known[name] = exact_value(text, known)
                if known[name] is None:
                    return None
        except (ValueError, IndexError):
            return None
        fits = all(known[x].shape == known[y].shape for x, y in self.updates.items())
        return known if fits and all(x.size for x in known.values()) else None

    def smaller(self):
        """Other cases, those that leave out most first."""
        values = self.values()
        changes = [
            {"results": [name]}
            for name in self.lines
            if [name] != self.results and name in self._used(self.results)
        ]
        changes += [{"updates": _without(self.updates, name)} for name in self.updates]
        changes += [
            {"lines": _without(self.lines, name), "inputs": self.inputs | {name: (values[name], None)}}
            for name in reversed(self.lines)
        ]
        changes += [
            {"options": _without(self.options, name)} for name in self.options.keys() - {"hardware", "simulate"}
        ]
        changes += [{"options": _without(self.options, "hardware")}] * (
            self.options.keys() & {"hardware", "simulate"} == {"hardware"}
        )
        changes += [{"way": "call"}] * (self.way != "call")
        for name, (x, layout) in self.inputs.items():
            changes += [{"inputs": self.inputs | {name: (x, None)}}] * (layout is not None)
        for extent in sorted({n for x, _ in self.inputs.values() for n in x.shape if n > 1}, reverse=True):
            changes += [
                {"inputs": self._cropped(extent, n)} for n in dict.fromkeys([1, extent // 2, extent * 7 // 8])
            ]
        return (case for change in changes if (case := self._replace(**change).pruned()).values())

    def pruned(self):
        used = self._used([*self.results, *self.updates, *self.updates.values()])
        inputs, lines = ({k: x for k, x in own.items() if k in used} for own in (self.inputs, self.lines))
        return self._replace(inputs=inputs, lines=lines)

    def _used(self, names):
        used = set(names)
        for name in reversed(self.lines):
            used |= set(re.findall(r"\b[xv]\d+\b", self.lines[name])) if name in used else set()
        return used

    def _cropped(self, extent, size):
        return {
            name: (x[(*(slice(size if n == extent else n) for n in x.shape), ...)], layout)
            for name, (x, layout) in self.inputs.items()
        }


def random_case(seed, target):
    rng = random.Random(f"case {seed}")
    drawn = RandomProgram(seed, rng.choice([STEPS, STEPS, PAIRWISE_STEPS]))
    options = TARGETS[target](seed)
    case = Case(drawn.inputs, drawn.lines, drawn.results, drawn.updates, options, rng.choice([*_WAYS])).pruned()
    choices = {
        "rewrite": rng.choice(["none"] * 9 + ["search"]),
        "constants": [name for name in case.inputs if name not in case.updates and rng.random() < 0.5],
        "memory_limit": rng.choice([1 << 12, 1 << 15, 1 << 18]),
    } | ({"threads": rng.choice([1, 2, 3, 7])} if target == "cpu" else {})
    case = case._replace(options=options | {name: x for name, x in choices.items() if rng.random() < 0.25})
    special = case._replace(inputs=_with_special_values(case, rng))
    return special if rng.random() < 0.4 and special.values() else case


def _with_special_values(case, rng):
    """An integer made of NaN is arbitrary. In a sum of float products, the order decides what extremes give."""
    text = " ".join(case.lines.values())
    floats = (
        [-0.0]
        + [np.nan] * ("astype('i" not in text)
        + [np.inf, -np.inf] * (not re.search("astype..i|einsum|@", text))
    )
    indices = {name for name in case.inputs if re.search(rf"(take\(\w+|at\(y), {name}\b", text)}
    has_floats = any(x.dtype.kind == "f" or x.dtype == "u8" for x in case.values().values())
    inputs = dict(case.inputs)
    for name, (x, layout) in case.inputs.items():
        if x.dtype.kind == "f" or (x.dtype.kind in "iu" and name not in indices and not has_floats):
            values = floats if x.dtype.kind == "f" else [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
            inputs[name] = (x := np.array(x, order="C")), layout
            for _ in range(rng.choice([0, 1, 3])):
                x.flat[rng.choice([0, -1, rng.randrange(x.size)])] = rng.choice(values)
    return inputs


def _without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def _array_text(x, layout):
    packed = f"unpacked({base64.b64encode(zlib.compress(x.tobytes())).decode()!r}, '{x.dtype}')"
    view = x.copy() if layout is None else laid_out(x, layout)
    strides = "" if view.flags.c_contiguous else f", {view.strides}"
    return f"array({x.ravel().tolist() if x.size <= _MOST_LISTED else packed}, '{x.dtype}', {x.shape}{strides})"


def _option_text(value):
    if isinstance(value, Hardware):
        return f"akgpy.hwmodels.Hardware.model_validate({as_data(value)})"
    return repr(value if isinstance(value, int | list) else str(value))
