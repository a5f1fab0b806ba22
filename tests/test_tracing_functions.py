"""NumPy's functions, traced, against NumPy itself. Each case is a line of source over a few named arrays."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import scipy.stats

from akgpy.jitting import jit
from tracing_checks import backend, check, sample  # noqa: F401

pytestmark = pytest.mark.usefixtures("backend")

VALUES = {
    "x": sample((4, 6)),
    "y": sample((4, 6), seed=1),
    "t": sample((2, 3, 4), "f8"),
    "v": sample(6, seed=2),
    "w": sample(3, "f8", seed=3),
    "s": sample((5, 5), "f8"),
    "h": sample((4, 6), "f2"),
    "b": sample((4, 6), ml_dtypes.bfloat16),
    "z": sample((4, 6), "c8"),
    "n": sample((4, 6), "i4"),
    "u": sample((4, 6), "u1"),
    "m": sample((4, 6), bool),
    "e": sample((0, 3)),
    "q": np.array([[np.nan, 1, -np.inf, 2], [np.nan] * 4, [3, np.inf, 0, -1]], "f4"),
    "i": np.array([2, 0, -1, 2]),
    "j": np.array([[1], [0], [2]]),
    "k": np.array(1),
    "a": 0.75,
    "g": np.float32(1.5),
}

OPERATORS = """
x + 1, 2 - x, x * y, 1 / x, -x, +x, abs(x), x // 0.3, x % 0.3, divmod(x, y)
n + 1.5, n / 2, n // 3, n % -4, n << 2, n >> 1, ~n, n & 6, n | u, n ^ 3, u - 5, u / 300
m + m, m * m, ~m, m & (x > 0), m * 2, m * 2.0, m + n
x < y, x >= 0, n == 2, u == -1, u < 300, -1 < u, n != 2**40, x == None
n.astype('i8') < u.astype('u8'), u.astype('u8') >= n.astype('i8'), n.astype('i8') != u.astype('u8')
x * a, h * a, n * a, x * g, h * g, x * np.float64(2), b * a, b + h, z * a, x * 1j
a * 2, a ** 2 + 1, -a, a > 0, (a > 0) + (a > 0), np.exp(a), x * np.exp(a), x * (a / 3), a * g
x ** 2, abs(x) ** 0.5, x ** -1, x ** 3, x ** -2, x ** 0, x ** 12, abs(x) ** 1.5, abs(x) ** -0.5, 2 ** x
q ** 1.5, q ** -1.5, q ** 0.5, q ** 3, abs(x) ** y, abs(x) ** a, n ** 2, n ** 3, 2 ** abs(n), u ** u, z ** 2
x + [1, 2, 3, 4, 5, 6], [[1], [2], [3], [4]] * x, np.maximum(v, (0, 1, 0, 1, 0, 1))
np.add(x, y, dtype='f8'), np.add(n, n, dtype=np.float32), np.multiply.outer(v, w), np.subtract.outer(i, i)
np.add(x, y, out=x)
np.add(x, 1, out=y, where=m), np.divide(x, y, out=np.zeros_like(x), where=y > 0)
np.multiply(x, 3, out=n, casting='unsafe'), np.add(v, 1, out=y)
np.modf(x), np.ldexp(x, n), np.ldexp(t, 1030), np.float_power(abs(x), n), np.reciprocal(n | 1)
np.sin(z), np.cos(z), np.tan(z), np.sinh(z), np.cosh(z), np.tanh(z), np.exp(z), np.log(z), np.sqrt(z)
z.real, z.imag, z.conj(), abs(z), np.angle(z), np.sign(z), z / (z + 1), z ** z, np.log10(z), x.imag, x.real
np.exp(1j * x).sum(0), z.mean(), z.var(1), z.std(), np.linalg.norm(z), z @ z.conj().T, np.vdot(z, z)
np.isreal(z), np.iscomplex(z), np.iscomplexobj(z), np.isrealobj(x), np.round(z, 1), np.isnan(z)
x.astype(int), x.astype(bool), n.astype(float), x.astype(np.float16), m.astype('u1'), x.view('i4')
np.float64(x), np.float32(a), np.int32(x[0, 0] * 9), np.float32(2) * n, x.dtype.type(2) * x
float(x.sum()) * h, x[0, 0].item() * h, math.sqrt(a) * h, math.exp(x[0, 0]), math.log(a, 2), math.erf(a)
max(a, 0.5) * h, min(x.max(), g), max(v), sum(v), abs(a), round(x[0, 0], 1), math.hypot(a, 2)
isinstance(x, np.ndarray), isinstance(a, float), isinstance(g, np.floating), np.isscalar(a), np.isscalar(x)
x.dtype == np.float32, t.dtype == float, np.finfo(x.dtype).eps, np.finfo(np.float32).max, type(x) is np.ndarray
np.result_type(x, a), np.issubdtype(n.dtype, np.integer), np.ndim(x), np.size(x), np.shape(x), len(x)
"""

CHOICES = """
np.where(x > 0, x, 0), np.where(m, 1, 2.5), np.where(n, h, a), np.where(m, v, t[0, 0, 0]), np.where(a > 0, 1, 2)
np.clip(x, -1, 1), x.clip(0), x.clip(max=a), np.clip(n, -2.5, v), np.clip(u, -1, 300), np.clip(q, 0, 1)
np.select([x > 1, x > 0], [x, y], -1), np.choose(u % 3, [x, y, 0]), np.choose(n, [x, y], mode='wrap')
np.piecewise(v, [v < 0, v > 1], [lambda p: p * p, 7, np.exp])
np.round(x), x.round(2), np.around(x * 100, -1), np.round(n * 7, -1), n.round(), np.fix(x)
np.nan_to_num(q), np.nan_to_num(q, nan=1, posinf=2, neginf=-2), np.nan_to_num(n), np.nan_to_num(z)
np.isclose(x, y, atol=0.5), np.isclose(q, q), np.isclose(q, q, equal_nan=True), np.isposinf(q), np.isneginf(q)
np.sinc(x), np.polyval(w, x), np.polyval([1, 2, 3], x), np.polynomial.polynomial.polyval(x, w)
np.polynomial.chebyshev.chebval(x, w), np.polynomial.legendre.legval(x, [1, 2, 3])
scipy.special.softmax(x, axis=1), scipy.special.softmax(x), scipy.special.log_softmax(t, -1)
scipy.special.logsumexp(x, 0), scipy.special.logsumexp(x, b=abs(y), keepdims=True)
scipy.special.logsumexp(q, 1)
scipy.special.erf(n), scipy.special.erf(h), scipy.special.gamma(a) * x, scipy.special.softplus(x)
[getattr(scipy.stats.norm, f)(t, a, t[0]) for f in ('cdf', 'sf', 'pdf', 'logpdf')], scipy.stats.norm.ppf(a)
np.allclose(x, y), np.array_equal(x, x), a.real, a.imag, a.conjugate(), m ** 2, np.clip(a, 0, 1) * h
"""

REDUCTIONS = """
x.sum(), x.sum(0), t.sum((0, 2), keepdims=True), n.sum(), u.sum(1), m.sum(), x.sum(dtype='f8'), h.sum(-1)
x.prod(1), n.prod(0), x.max(), t.min((0, 1)), q.max(1), m.max(0), np.ptp(x, 1), m.any(0), x.all(), e.sum(0)
x.argmax(), x.argmin(1), t.argmax(1, keepdims=True), q.argmax(1), m.argmax(0), t.argmin(keepdims=True)
x.sum(1, where=m), x.max(1, initial=0.5), x.min(0, where=m, initial=9), x.sum(initial=a), e.max(0, initial=2)
x.mean(), n.mean(0), h.mean(1), m.mean(), x.mean(dtype='f8'), x.mean(1, where=x < 1), t.mean((0, -1))
x.var(), x.std(1, ddof=1), n.var(0), h.std(), t.var((1, 2), keepdims=True), x.var(1, where=x < 1)
x.sum(0, out=v), x.sum().max(), k.sum(0), np.sum([x, y], 0), np.max([x.sum(), y.sum()]), np.mean(a)
np.nansum(q[:, :2], 1), np.nanprod(q, 0), np.nanmax(q, 1), np.nanmin(q), np.nanmean(q[::2, :2], 1), np.nanmax(n)
np.nanvar(q[::2, :2]), np.nanstd(q[::2], 0), np.nanargmax(q, 0), np.nanargmin(q), np.nanargmin(q[::2], 1)
np.average(x), np.average(x, 1, v), np.average(n, weights=u, returned=True), np.count_nonzero(n, axis=0)
np.add.reduce(x), np.maximum.reduce(x, None), np.logical_or.reduce(n, 1), np.bitwise_xor.reduce(n)
np.logaddexp.reduce(x, 1), np.maximum.reduce([x, y]), np.logical_and.reduce((m, x > 0))
np.linalg.norm(x), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.norm(t), np.linalg.norm(n, 'fro')
[np.linalg.norm(v, p) for p in (0, 1, 2, 3, np.inf, -np.inf)], [np.linalg.norm(x, p) for p in (1, -1, np.inf)]
np.trace(s), t.trace(1, 1, 2), np.trapezoid(x), np.trapezoid(x, v), np.trapezoid(x, dx=a, axis=0)
np.cov(x), np.cov(v, v * v), np.corrcoef(x), np.cov(x, rowvar=False), np.linalg.vector_norm(t, axis=(0, 1))
x[m].sum(), x[x > 0].mean(), (x[m] * y[m]).sum(), np.sum(np.log(x[x > 0])), x[m].std(), x[v[:4] > 0].sum()
"""

SELECTIONS = """
x[m].max(), x[m].min(), np.nanmean(q[q != np.inf])
np.nansum(x[m]), np.ptp(n[m]), x[m].dot(y[m]), np.dot(u[m], u[m])
[f(x[v[:4] > 0], axis=0) for f in (np.sum, np.mean, np.std, np.max)], x[:, v > 0].min(1, keepdims=True)
t[t[..., 0] > 0].mean(0), t[:, t[0] > 0].sum(-1), t[:, w > 0].var((1, 2)), t[0, :, t[0, 0] > 0].sum(0)
v[n[(n >= 0) & (n < 6)]].sum(), x[u[u < 4]].sum(0), x[u[u < 4], n[u < 4] % 6].max(), x[u[u < 4], 1:3].mean(0)
x[np.where(m)].sum(), x[np.nonzero(n)].min(), x[:, np.where(v > 0)[0]].sum(1), [p.max() for p in m.nonzero()]
s[np.where(s > 0)[::-1]].sum(), x[np.where(m)[0]].sum(0)
np.flatnonzero(m).mean(), (x[m] * np.where(m)[1]).max()
"""

INDEXING = """
np.unravel_index(t.argmax(), t.shape), np.unravel_index(u, (2, 5), 'F')
np.isin(n, i), np.isin(k, [], invert=True)
x[1], x[-1, 2], x[1:3], x[::-1, ::2], x[..., None], x[None, :, -2:0:-2], t[1, ..., 2], x[2:2], x[1, 2, ...]
k[()], k[...], g[None], x[np.int64(1)], x[k], x[k, k], x[:, k], [row * 2 for row in x], x.flat[7]
x[i], x[:, i], x[i, i], x[j, i], t[:, j, i], t[i % 2, :, i], t[1, :, i], t[:, 1, i], t[:, j, ..., i]
x[[0, 2]], x[[0, 1], [2, 3]], x[i, None], x[None, i], x[np.arange(4), i], x[[]], v[u % 6], x[np.ix_(i, i)]
x[np.arange(4) % 2 == 0], s[np.triu_indices(5, 1)], s[~np.eye(5, dtype=bool)], x[True], v[x.argmax(1)]
np.take(x, i), x.take(j, 1), np.take(v, n, mode='wrap'), np.take(v, n, mode='clip'), np.take([1, 2, 3], i)
np.take_along_axis(x, x.argmax(1, keepdims=True), 1), np.take_along_axis(x, j, 0), np.array([5, 6, 7])[i]
np.delete(x, 1, 0), np.delete(v, [0, 2]), np.insert(v, 2, a), np.append(v, 1), np.append(x, y, 0)
[np.searchsorted(np.arange(p) - 2, n, side) for p in (0, 1, 2, 5, 8) for side in ('left', 'right')]
np.searchsorted([0, 1, np.nan], q), np.digitize(x, [-1, 0, 1]), np.digitize(n, [3, 0, -2], right=True)
np.interp(x, [-1, 0, 1], w), np.interp(n, np.arange(6), v, -1, a)
np.interp(a, [0, 1], z[0, :2]), np.interp(q, [0, 1], [2, 3])
np.bincount(u[0], minlength=10), np.bincount(u[0], v, 12), np.bincount([0, 2, 2], w), np.ediff1d(v)
np.apply_along_axis(lambda row: row / row.sum(), 1, x), np.sqrt([a, g]), np.exp([1, 2]), np.add(v, [a] * 6)
"""

SHAPES = """
x.reshape(3, -1), x.reshape((2, 2, 6)), x.T.reshape(6, 4, order='F'), t.ravel(), x.T.ravel('K'), x.flatten('F')
t.T, t.transpose(1, 0, 2), t.swapaxes(0, 2), np.moveaxis(t, 0, -1), t.mT, np.rollaxis(t, 2), e.reshape(3, 0)
x[None].squeeze(), np.expand_dims(x, (0, 2)), np.atleast_2d(v), np.atleast_3d(x), np.atleast_1d(a), g.reshape(1)
np.flip(t), np.flip(t, 1), np.fliplr(x), np.flipud(x), np.rot90(x), np.rot90(t, 2, (1, 2))
np.roll(x, 2), np.roll(x, -1, 0), np.roll(t, (1, 5), (0, 2)), np.roll(x, k, 1), np.fft.fftshift(x)
np.tile(v, 2), np.tile(x, (2, 1, 3)), x.repeat(2)
np.repeat(x, 3, 0), np.repeat(w, [1, 0, 2]), np.resize(v, (2, 7))
np.stack([x, y], -1), np.concatenate([x, n], 1)
np.concatenate([x, v], None), np.hstack([v, w]), np.vstack([x, v])
np.dstack([x, y]), np.column_stack([v, v]), np.block([[x, y], [y, x]]), np.concatenate(([0], v)), np.unstack(t)
np.r_[v, 0, w], np.c_[v, v], np.r_[0:3], np.array([a, g, x[0, 0]])
np.array([[a, 0], [1, -a]]), np.array([x, y])
np.split(x, 2), np.array_split(v, 4), np.hsplit(x, [1, 4])
np.broadcast_to(v, (2, 6)), np.broadcast_arrays(v, x)
np.pad(x, 1), np.pad(n, ((1, 0), (0, 2)), constant_values=7)
np.pad(x, (1, 2), constant_values=((1, 2), (a, 4)))
[np.pad(x, ((1, 2), (9, 14)), mode) for mode in ('edge', 'reflect', 'symmetric', 'wrap')]
np.pad(k[None], 2, 'reflect')
np.diff(x), np.diff(n, 2, 0), np.diff(m), np.diff(v, prepend=0), np.gradient(x), np.gradient(v, a, edge_order=2)
np.diag(v), np.diag(w, -1), np.diag(x, 1), t.diagonal(0, 2, 1)
np.tril(x), np.triu(t, 1), np.triu(v), np.diagflat(w)
np.meshgrid(v, w), np.meshgrid(v, w, indexing='ij', sparse=True)
np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]
np.lib.stride_tricks.as_strided(v, (4, 3), v.strides * 2), x.copy(), np.ascontiguousarray(x.T)
"""

PRODUCTS = """
x @ y.T, x @ v, v @ v, t @ x, n @ n.T, m @ m.T, x @ n.T, h @ h.T, b @ b.T, e.T @ e
np.dot(x, v), x.dot(y.T), np.dot(t, t.mT), np.dot(2, x), np.inner(x, y), np.outer(v, w), np.vecdot(z, y)
np.tensordot(t, x, 1), np.tensordot(x, y)
np.tensordot(t, t, ([0, 2], [0, 2])), np.matvec(x, v), np.vecmat(v, z.T)
np.einsum('ij,kj->ik', x, y), np.einsum('ii', s)
np.einsum('ii->i', s), np.einsum('ji', x), np.einsum('ij->', n)
np.einsum('...j,j', x, v), np.einsum('b...,b...->...', t, t), np.einsum(x, [0, 1], v, [1], [0])
np.einsum('ij,jk,kl,l->i', x, y.T, x, v, optimize=True)
np.einsum('i,i,i', v, v, v), np.einsum('ij,j,->ji', x, v, a)
np.cross(t[..., :3], w), np.cross(w, [0, 0, 1]), np.kron(x, n[:2, :2]), np.kron(v, w)
np.linalg.matrix_power(s, 5), np.linalg.multi_dot([x, y.T, x]), np.linalg.multi_dot([x, y.T, x, v])
[np.convolve(*pair, mode) for mode in ('full', 'same', 'valid') for pair in ((v, w), (w, v))]
[np.correlate(*pair, mode) for mode in ('full', 'same', 'valid') for pair in ((v, w), (w, v))]
[f(*pair, 'same') for f in (np.convolve, np.correlate) for pair in ((z[0], z[1, :4]), (z[0, :2], z[1]))]
"""

CREATION = """
np.zeros(3) + a, np.ones((2, 3), int), np.full((2, 6), v), np.full(3, a), np.full(2, 7, np.float32)
np.zeros_like(x), np.ones_like(n, float), np.full_like(n, 2.5), np.zeros_like(x, shape=3), np.zeros(())
np.arange(5), np.arange(2, 11, 3), np.arange(5, 0, -2)
np.arange(0, 1, 0.3), np.arange(4, dtype='f4'), np.arange(a, 4)
np.linspace(0, 1, 7), np.linspace(a, 2, 4, False, True)
np.linspace(v, 9, 3, axis=1), np.linspace(0, 9, 4, dtype=int)
np.logspace(0, a, 4), np.eye(3), np.eye(3, 4, 1, bool), np.identity(2), np.tri(3, 4, -1), np.hanning(6) * v
np.indices((2, 3)), np.mgrid[0:2, 0:1:3j], np.ogrid[:2, :3], np.fromfunction(lambda r, c: r * a + c, (2, 3))
np.asarray(x), np.asarray(x, 'f8'), np.array(a), np.array(v, ndmin=2), np.fromiter((p * 2 for p in v), float)
np.cumsum(x), x.cumsum(1), np.cumprod(x, -1, dtype="f8"), (x > 0).cumsum(0), np.cumsum(x[0, 0])
np.maximum.accumulate(x), np.minimum.accumulate(x, 1), np.logical_or.accumulate(x > 1)
np.logaddexp.accumulate(v), np.nancumsum(x, 0), x[1:].sort(0), x
np.cumsum(x, 1, out=x), np.cumulative_sum(v, include_initial=True), np.cumsum(x[:0], 0), np.cumsum(x * 1j, 0)
np.sort(x), np.sort(x, None), x.argsort(0), np.argsort(x > 0, kind="stable"), np.argsort(-v)[:2]
np.partition(v, 2)[2], np.argpartition(v, -2)[-2], np.sort(np.partition(x, [1, 3], 1)[:, 2:])
np.cumsum(np.arange(6)) * v, np.sort(np.array([3, 1, 2])), x.reshape(np.prod(x.shape)), np.fft.fftfreq(6) * v
x.reshape(np.array([3, 8])), [v[p] for p in np.arange(3)]
np.arange(3).tolist(), np.linalg.inv(np.eye(3) * a) @ w
"""

STATEMENTS = """
x += y; x *= 2; x -= v; x /= 3; x **= 2
n //= 2; n <<= 1; n |= 1; n %= 5; m ^= True; x += t[0, 0, 0]
p = x.sum(); o = p; p += 1; r = (p, o)
p = x[0, 0]; x[0, 0] = 5; r = p
p = x[0]; x[0, 0] = 5; r = p + 0
x[1] = 0; x[:, 2] = v[:4]; x[::2, ::-3] = a; x[-1, -1] = y[0, 0]; x[2:2] = 1; x[..., None][0] = 3
x[1:] = x[:-1]; y[:, ::-1] += y; v[1:-1] = 0.5 * (v[2:] + v[:-2])
n[0] = 2.7; n[1] = x[0] * 3; m[0] = v; x[0] = [1, 2, 3, 4, 5, 6]; x[1] = y[None, 0]; k[...] = 4
x.T[1] = 1; x.reshape(2, 12)[1, ::5] = 2; x.ravel()[3] += 1; x[1:][1:][0, 1:] *= 2
x.T.reshape(-1)[0] = 9; x.flatten()[1] = 9; x[:, :3].reshape(-1)[2] = 9; x[:, :4].reshape(4, 2, 2)[1] = 8
p = x.T * 2; p.reshape(-1)[0] = 9; o = x.T.copy(); o.reshape(-1)[0] = 9; r = (p, o)
p = np.asarray(x); p[0] = 1; o = np.array(x); o[1] = 1; x.astype('f4')[2] = 1; r = o
x[x < 0] = 0; y[m] *= 2; n[m] = -n[m]; t[t > 0] = a; v[~(v > 0)] += np.exp(v[~(v > 0)])
x[m] = y[m] + 1; y[x[:, 0] > 0] = v; y[:, v > 0] = 0; x[v[:4] > 0, 1] = 3; t[t[..., 0] > 0] /= 2
x[i] = 1; y[i[:2], 1:3] = w[:2]; t[:, j, i[:3]] = w; v[i] += 1; n[np.arange(4), i] = 7; s[k][1:] = 0
x[np.arange(4) > 1] = y[:2]; s[np.diag_indices(5)] += 1; v[[0, 1]] = v[[1, 0]]
np.add.at(v, i, x[0, :4]); np.maximum.at(x, (i, i), 0.5); np.subtract.at(n, i, 1); np.multiply.at(y, m, 2)
r = np.zeros(3); np.add.at(r, i, v[:4]); np.add.at(v, i, t[0, 0]); np.negative.at(x, 1)
np.fill_diagonal(s, 0); np.fill_diagonal(x, w); np.einsum('ii->i', s)[1:] += 2; y.flat[::7] = 1; v.fill(a)
np.copyto(x, y, where=m); np.putmask(y, m, 0); np.put(v, i, w); np.put_along_axis(n, abs(i[:, None]), 9, 1)
np.clip(x, 0, 1, out=x); np.matmul(s, s, out=s); np.nan_to_num(q, copy=False); np.concatenate([w, w], out=v)
n[n >= 0] = 2 ** n[n >= 0]; x[np.where(x > 0)] = 0; y[np.where(m)] += x[m]; t[0, :, t[0, 0] > 0] += w
x[:, v > 0] -= x.max(1, keepdims=True); y[v[:4] > 0] = v[None]; t[1, :, t[0, 0] > 0] = w; n[m] = n[:1, 0]
p = x[m]; o = np.asarray(p); c = np.array(p); p += 1; r = (o.max(), c.max())
p, o = np.where(s > 0); p *= 0; r = s[p, o].sum()
x.conj()[0] = 1; np.einsum('ji', y)[0] = 1; np.einsum('...ij->...ji', t)[0, 1] = 1; np.float32(v)[0] = 1
x.flat = w; n.flat[1::2] = [1, 2]
z.real = x; z.imag[0] *= 2; x.view('i4')[0] = 0; s @= s
r = np.empty((2, 6), np.float32); r[0], r[1] = v, x[1]; p, o = np.split(x, 2); p += o
"""


def lines(*blocks):
    return [line for block in blocks for line in block.strip().splitlines()]


def run(body):
    scope = {"np": np, "scipy": scipy, "math": math}
    names = [name for name in VALUES if re.search(rf"(?<![\w.']){name}\b", body)]
    exec(f"def case({', '.join(names)}):\n    r = None; {body}; return r", scope)
    check(scope["case"], *(VALUES[name] for name in names))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "source", lines(OPERATORS, CHOICES, REDUCTIONS, SELECTIONS, INDEXING, SHAPES, PRODUCTS, CREATION)
)
def test_expression(source):
    run(f"r = {source}")


@pytest.mark.parametrize("source", lines(STATEMENTS))
def test_statements(source):
    run(source)


UNTRACED = {"bitwise_count", "frexp", "gcd", "isnat", "lcm", "spacing", "ldexp"}
SPECIAL = [
    "erf",
    "erfc",
    "expit",
    "logit",
    "log_expit",
    "xlogy",
    "xlog1py",
    "ndtr",
    "entr",
    "rel_entr",
    "exp10",
]
UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature and f.__name__ not in UNTRACED}
    | {getattr(scipy.special, name) for name in SPECIAL},
    key=lambda f: f.__name__,
)
EDGES = [0.0, -0.0, 0.1, 0.5, 1.0, -1.0, 2.0, -2.5, 7.0, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_ufunc_at_the_edges(ufunc):
    groups = [np.array(EDGES, "f4"), np.array(EDGES), np.array([0, 1, 2, 7], "u1"), np.array([False, True])]
    if ufunc is not np.power:
        groups.append(np.array([0, 1, -1, 3, -7], "i4"))
    if ufunc is np.reciprocal:  # of an integer 0, it is whatever the processor makes of infinity
        groups = groups[:2]
    groups = [values for values in groups if has_loop(ufunc, values.dtype)]
    assert groups
    check(lambda groups: [ufunc(*(x, x[:, None])[: ufunc.nin]) for x in groups], groups)


def has_loop(ufunc, dtype):
    try:
        ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)
    except TypeError:
        return False
    return True


def test_whole_array_comparisons_give_scalars():
    same = jit(lambda x, y: (np.allclose(x, y), np.array_equal(x, y)))
    x = sample(5, "f8")
    assert same(x, x + 1e-12) == (True, False)
    assert same(x, x + 1) == (False, False)


def test_mean_of_half_floats_does_not_overflow():
    check(lambda x: (x.mean(), x.astype("f4").var()), np.full(70_000, 3, "f2"))


@pytest.mark.parametrize("seed", range(40))
def test_random_views_alias_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    steps, view = [], np.zeros((4, 6, 2))
    for _ in range(3):
        key = tuple(slice(rng.choice([None, 1]), None, rng.choice([1, 1, 2, -1])) for _ in view.shape)
        order, shape = (
            rng.permutation(view.ndim).tolist(),
            [(-1,), (2 - view.size % 2, -1), (-1, 1)][rng.integers(3)],
        )
        steps.append(
            [
                lambda x, key=key: x[key] if x[key].size else x,
                lambda x, order=order: x.transpose(order),
                lambda x, shape=shape: x.reshape(shape),
            ][rng.integers(3)]
        )
        view = steps[-1](view)

    def scribble(x):
        view = x
        for step in steps:
            view = step(view)
        view += np.arange(view.size).reshape(view.shape)
        return x * 1

    check(scribble, sample((4, 6, 2), "f8").copy("CF"[seed % 2]))
