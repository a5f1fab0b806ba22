"""Seeded random NumPy programs, arguments and hardware trees.

Every number is a small whole one, and a program is kept only while all its values stay exact in their
dtypes. Any order of summation then gives the same bits, so results are compared for equality.
"""

import math
import random

import numpy as np

from akgpy.hwmodels import Hardware

EXTENTS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 65, 130, 257, 1031]
DTYPES = ["f4", "f4", "f4", "f4", "f8", "f2", "i4", "i8", "i1", "u1", "i2"]
MOST_ELEMENTS = 60_000


def random_hardware(rng):
    """A chain of up to three small caches, so that small tensors already need every level of tiles."""
    width = rng.choice([16, 32, 64])
    unit = {"name": "simd", "kind": "vector", "width": width, "rate": 4e9, "latency": 2e-9}
    memory = {"name": "registers", "kind": "registers", "capacity": width * rng.choice([4, 16, 32])}
    memory |= {"bandwidth": 1e12, "units": [unit]}
    capacity, caches = rng.choice([256, 1024, 4096]), rng.choice([0, 1, 2, 2, 3])
    private = rng.randrange(caches + 1)
    for level in range(caches + 1):
        if level == private:
            memory["count"] = rng.choice([1, 2, 3, 4, 6])
        is_main = level == caches
        memory = {
            "name": f"level{level}",
            "kind": "main" if is_main else "cache",
            "capacity": 1 << 34 if is_main else capacity,
            "bandwidth": 1e11 / 3**level,
            "latency": 1e-9 * 4**level,
            "alignment": rng.choice([32, 64]),
            "children": [memory],
        }
        capacity *= rng.choice([3, 4, 8])
    return Hardware.model_validate({"name": "random", "memory": memory, "launch": rng.choice([1e-9, 1e-6])})


def random_shape(rng):
    while True:
        shape = tuple(rng.choice(EXTENTS) for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4])))
        if math.prod(shape) <= MOST_ELEMENTS:
            return shape


def random_array(rng, shape, dtype, layout):
    """Values from -3 to 3. The same ``layout`` number gives the same strides."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(-3, 4, shape).astype(dtype)
    return laid_out(values, layout)


def laid_out(values, layout):
    rng = random.Random(layout)
    if not values.ndim or rng.random() < 0.7:
        return np.array(values, order="C")
    order = rng.sample(range(values.ndim), values.ndim)
    steps = [rng.choice([1, 1, 1, -1, 2, 3]) for _ in order]
    room = np.zeros(
        [values.shape[k] * abs(step) + 1 for k, step in zip(order, steps, strict=True)], values.dtype
    )
    view = room[tuple(slice(None, None, step) for step in steps)]
    view = view[tuple(slice(values.shape[k]) for k in order)].transpose(np.argsort(order))
    view[...] = values
    return view


class RandomProgram:
    """``source`` defines ``program``, which takes ``arguments()``."""

    def __init__(self, seed, steps=None):
        self.rng = rng = random.Random(seed)
        self.dtype = rng.choice(DTYPES)
        self.inputs, self.values, self.lines, self.updates = {}, {}, {}, {}
        self.new_input(random_shape(rng))
        for _ in range(rng.choice([2, 4, 7, 12])):
            name = self.pick()
            text = rng.choice(steps or STEPS)(self, name, self.values[name])
            try:
                value = exact_value(text, self.values) if text else None
            except ValueError:  # shapes that do not fit
                continue
            if value is not None and value.size <= 4 * MOST_ELEMENTS:
                self.values[f"v{len(self.lines)}"] = value
                self.lines[f"v{len(self.lines)}"] = text
        names = list(self.values)
        self.results = [*dict.fromkeys([names[-1], *rng.sample(names, min(len(names), rng.choice([0, 1, 3])))])]
        for name, (x, _) in self.inputs.items():
            alike = [
                k for k, v in self.values.items() if k != name and (v.shape, v.dtype) == (x.shape, x.dtype)
            ]
            if alike and rng.random() < 0.3:
                self.updates[name] = rng.choice(alike)
        self.source = source_of(self.inputs, self.lines, self.results, self.updates)
        scope = {"np": np}
        exec(self.source, scope)
        self.function = scope["program"]

    def arguments(self):
        return [laid_out(x, layout) for x, layout in self.inputs.values()]

    def new_input(self, shape, values=None):
        name, layout = f"x{len(self.inputs)}", self.rng.getrandbits(32)
        x = random_array(self.rng, shape, self.dtype, layout) if values is None else values
        self.inputs[name], self.values[name] = (x, layout), x
        return name

    def indices(self, count, extent):
        return self.new_input((count,), np.array([self.rng.randrange(-extent, extent) for _ in range(count)]))

    def pick(self):
        names = list(self.values)
        return self.rng.choice(names[-2:] if self.rng.random() < 0.6 else names)

    def partner(self, x):
        """A value, old or new, that broadcasts with ``x``."""
        fitting = [k for k, v in self.values.items() if _broadcasts(v.shape, x.shape)]
        if self.rng.random() < 0.6:
            return self.rng.choice(fitting)
        return self.new_input(tuple(self.rng.choice([n, n, 1]) for n in x.shape)[self.rng.randrange(2) :])

    def __str__(self):
        described = (f"{k}: {x.dtype}{x.shape} strides {x.strides}" for k, (x, _) in self.inputs.items())
        return "\n".join([*described, self.source])


def source_of(inputs, lines, results, updates):
    body = [f"{name} = {text}" for name, text in lines.items()]
    body.append(f"results = [np.copy(v) for v in [{', '.join(results)}]]")
    body += [f"{name}[...] = {value}" for name, value in updates.items()]
    return "\n    ".join([f"def program({', '.join(inputs)}):", *body, "return results\n"])


def _broadcasts(shape, to):
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def exact_value(text, known):
    """None if it is empty, so large that a sum over it could round, or spoilt by the narrowness of float16."""
    wide = {name: x.astype("f4") for name, x in known.items() if x.dtype == "f2"}
    with np.errstate(all="ignore"):
        value = np.asarray(eval(text, {"np": np, **known}))
        if wide and not np.array_equal(value, eval(text, {"np": np, **known, **wide}), equal_nan=True):
            return None
    largest = np.nan_to_num(np.abs(value.astype("f8")), posinf=0).max(initial=0)
    is_small = value.dtype.kind != "f" or largest <= (1024 if value.dtype == "f2" else 60)
    return value if value.size and is_small else None


def _numeric(name, x):
    return f"{name}.astype('i4')" if x.dtype == bool else name


def _binary(p, name, x):
    form = p.rng.choice(
        ["{} + {}", "{} - {}", "{} * {}", "np.maximum({}, {})", "np.minimum({}, {})", "{} < {}"]
    )
    return form.format(_numeric(name, x), p.partner(x))


def _unary(p, name, x):
    forms = ["-{0}", "abs({0})", "{0} % 3", "{0} // 2", "np.clip({0}, 0, 2)", "np.floor(np.exp({0} % 3 * 1.0))"]
    forms += [f"{{0}}.astype('{p.rng.choice(['f4', 'f8', 'i8'])}')", "np.where({0} > 0, {0}, 2)"]
    return p.rng.choice(forms).format(_numeric(name, x))


def _reduce(p, name, x):
    axes = tuple(k for k in range(x.ndim) if p.rng.random() < 0.5)
    keep = f"keepdims={p.rng.random() < 0.6}"
    if x.ndim and p.rng.random() < 0.2:
        return f"{name}.{p.rng.choice(['argmax', 'argmin'])}({p.rng.randrange(x.ndim)}, {keep})"
    method = p.rng.choice(["sum", "sum", "max", "min", "any"])
    return (
        _bounded(f"{name}.{method}({axes}, {keep})", x)
        if method == "sum"
        else f"{name}.{method}({axes}, {keep})"
    )


def _bounded(text, x):
    return text if x.dtype == "f2" else f"({text}) % 7"


def _normalise(p, name, x):
    axes = tuple(k for k in range(x.ndim) if p.rng.random() < 0.5)
    name = f"({_numeric(name, x)} * 1)"
    return f"{name} - {_bounded(f'''{name}.{p.rng.choice(['sum', 'max'])}({axes}, keepdims=True)''', x)}"


def _transpose(p, name, x):
    return f"{name}.transpose({p.rng.sample(range(x.ndim), x.ndim)})"


def _reshape(p, name, x):
    shape, left = [], x.size
    for _ in range(p.rng.randrange(3)):
        shape.append(p.rng.choice([n for n in range(1, min(left, 300) + 1) if left % n == 0]))
        left //= shape[-1]
    return f"{name}.reshape({p.rng.sample([*shape, left], len(shape) + 1)})"


def _random_slices(p, x):
    forms = [":", ":", "1:", ":-1", "::2", "::-1", "1::3", "2:19", "-2::-2"]
    return ", ".join(p.rng.choice(forms) for _ in x.shape)


def _slice(p, name, x):
    return x.ndim and f"{name}[{_random_slices(p, x)}]"


def _pad(p, name, x):
    widths = [(p.rng.choice([0, 1, 17]), p.rng.choice([0, 2])) for _ in x.shape]
    return x.ndim and f"np.pad({name}, {widths}, constant_values=1)"


def _concatenate(p, name, x):
    alike = [k for k, v in p.values.items() if v.shape == x.shape]
    parts = ", ".join(p.rng.choices(alike, k=p.rng.choice([2, 3])))
    return x.ndim and f"np.{p.rng.choice(['concatenate', 'stack'])}([{parts}], {p.rng.randrange(x.ndim)})"


def _take(p, name, x):
    axis = p.rng.randrange(x.ndim or 1)
    return x.ndim and f"np.take({name}, {p.indices(p.rng.choice(EXTENTS[:14]), x.shape[axis])}, {axis})"


def _scatter(p, name, x):
    rows = p.rng.choice(EXTENTS[:12])
    empty = f"np.zeros({(rows, *x.shape[1:])}, '{x.dtype}')"
    return (
        f"(lambda y: (np.add.at(y, {p.indices(x.shape[0], rows)}, {name}), y)[1])({empty})"
        if x.ndim and x.dtype != "f2"
        else None
    )


def _einsum(p, name, x):
    if x.dtype == "f2" and x.size > 2000:
        return None
    left = "abcdefgh"[: x.ndim]
    extents = dict(zip(left, x.shape, strict=True)) | {k: p.rng.choice(EXTENTS[:19]) for k in "yz"}
    right = [k for k in left if p.rng.random() < 0.5] + list("yz"[: p.rng.choice([0, 1, 1, 1, 2])])
    result = [k for k in extents if (k in left) != (k in right) or (k in left and p.rng.random() < 0.25)]
    p.rng.shuffle(right)
    p.rng.shuffle(result)
    if (
        x.size * math.prod(extents[k] for k in right if k in "yz") > 3e6
        or math.prod(extents[k] for k in right) > MOST_ELEMENTS
    ):
        return None
    other = p.new_input(tuple(extents[k] for k in right))
    return _bounded(f"np.einsum('{left},{''.join(right)}->{''.join(result)}', {name}, {other})", x)


STEPS = [*[_binary] * 4, _unary, _unary, _reduce, _reduce, _normalise, _normalise, _transpose, _transpose]
STEPS += [_reshape, _slice, _pad, _concatenate, _take, _scatter, _einsum, _einsum]


def _pairs(p, name, x):
    """Each element along one axis with each of another set, or of the same."""
    if not x.ndim or x.dtype == bool:
        return None
    axis = p.rng.randrange(x.ndim)
    shape = (*x.shape[:axis], p.rng.choice(EXTENTS[6:]), *x.shape[axis + 1 :])
    other = name if p.rng.random() < 0.3 or math.prod(shape) > MOST_ELEMENTS else p.new_input(shape)
    if x.size * p.values[other].shape[axis] > 4 * MOST_ELEMENTS:
        return None
    text = f"np.expand_dims({name}, {axis + 1}) - np.expand_dims({other}, {axis})"
    return p.rng.choice([text, f"abs({text})", f"abs({text}).max(-1)", _bounded(f"abs({text}).sum(-1)", x)])


def _gram(p, name, x):
    return (
        _bounded(f"{name} @ {name}.T", x) if x.ndim == 2 and x.size * len(x) < 3e6 and x.dtype != "f2" else None
    )


def _best(p, name, x):
    if not x.ndim:
        return None
    axis = p.rng.choice([x.shape.index(max(x.shape)), p.rng.randrange(x.ndim)])
    k = p.rng.choice([1, 2, 3, 10])
    part = ":, " * axis + p.rng.choice(
        [f":{k}", f":{k}", f"-{k}:", f"1:{k + 1}", f":{-k - 1}:-1", f":{2 * k}:2"]
    )
    order = f"np.argsort({name}, {axis}, kind='stable')[{part}]"
    return p.rng.choice(
        [order, f"np.sort({name}, {axis})[{part}]", f"np.take_along_axis({name}, {order}, {axis})"]
    )


def _ties(p, name, x):
    return (
        f"({name} == {name}.max({p.rng.randrange(x.ndim)}, keepdims=True)).astype('{p.dtype}')"
        if x.ndim
        else None
    )


#: These blow small inputs up, and reduce them again.
PAIRWISE_STEPS = [*STEPS, *[_pairs] * 5, _gram, _gram, _best, _best, _best, _reduce, _reduce, _reduce, _ties]
