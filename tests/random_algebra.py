"""Random formulas of sums and products over small integers, on which every regrouping is exact."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def correlate(x, w):
    """[c, n] with [f, c, taps], padded."""
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1))), w.shape[2], axis=1)
    return np.einsum("cnr,fcr->fn", windows, w)


class RandomFormula:
    """``function(*arguments)`` gives matrices. Extents come from ``sizes``, so operands often repeat."""

    def __init__(self, seed, sizes=(1, 2, 3, 5), depth=3, dtype=np.float64):
        self.random, self.sizes, self.dtype = np.random.default_rng(seed), sizes, dtype
        self.arguments, self._made = [], {}
        roots = [self._matrix(self._size(), self._size(), depth) for _ in range(self.random.integers(1, 3))]
        self.function = lambda *arguments: tuple(root(arguments) for root in roots)
        self.constants = [k for k in range(len(self.arguments)) if self.random.random() < 0.3]

    def _size(self):
        return int(self.random.choice(self.sizes))

    def _argument(self, *shape):
        k = len(self.arguments)
        self.arguments.append(self.random.integers(-2, 3, shape).astype(self.dtype))
        return lambda arguments: arguments[k]

    def _matrix(self, m, n, depth):
        if (m, n) in self._made and self.random.random() < 0.15:
            return self._made[m, n]
        self._made[m, n] = self._new(m, n, depth - 1) if depth > 0 else self._argument(m, n)
        return self._made[m, n]

    def _new(self, m, n, depth):
        def draw(*shapes):
            return [self._matrix(*shape, depth - self.random.integers(2)) for shape in shapes]

        k, kind = self._size(), self.random.integers(19) if m * n else 0
        cut = int(self.random.integers(1, n)) if n > 1 else 0
        picked = self.random.integers(-k, k, m)
        formula, operands = [
            *[lambda: (np.matmul, draw((m, k), (k, n)))] * 3,
            lambda: (np.add, draw((m, n), (m, n))),
            lambda: (lambda a, b, c: (a + b) + c, draw((m, n), (1, n), (1, n))),
            lambda: (lambda a, b: a - b, draw((m, n), (m, 1))),
            lambda: (lambda a, b, c: -a * b * c, draw((m, n), (m, 1), (1, 1))),
            lambda: (np.transpose, draw((n, m))),
            lambda: (lambda a: a[1 : m + 1, ::2], draw((m + 2, 2 * n))),
            lambda: (lambda a, b: a.sum(1, keepdims=True) * b, draw((m, k), (1, n))),
            lambda: (lambda a, b, c, d: (d + a @ b) - a @ c, draw((m, k), (k, n), (k, n), (m, n))),
            lambda: (lambda a, b, c: np.hstack([a @ b, a @ c]), draw((m, k), (k, cut), (k, n - cut))),
            lambda: (lambda a, b, c: np.hstack([a, b]) @ c, draw((m, k), (m, 2), (k + 2, n))),
            lambda: (lambda a, b: np.vstack([a, b])[k:], draw((k, n), (m, n))),
            lambda: (lambda a, b: np.hstack([a[:, :cut], a[:, cut:]]) * b, draw((m, n), (m, n))),
            lambda: (lambda a: np.maximum(a, 0)[picked], draw((k, n))),
            lambda: (lambda a, b, c: (a / (1 + (c > 0) * c.dtype.type(1))) @ b, draw((m, k), (k, n), (m, 1))),
            lambda: (lambda a: a.reshape(m, n), draw((n, m))),
            lambda: (
                lambda x, v, w: correlate(x, v) + correlate(x, w),
                [*draw((k, n)), self._argument(m, k, 3), self._argument(m, k, 3)],
            ),
        ][kind]()
        return lambda arguments: formula(*(operand(arguments) for operand in operands))
