"""Whole functions as scientists write them, compiled and compared with NumPy."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view

from tracing_checks import check, sample

CASES = []


def given(*args):
    """Register a function as a case. A tuple stands for a float32 array of that shape."""

    def register(function):
        values = [sample(x, seed=k) if type(x) is tuple else x for k, x in enumerate(args)]
        CASES.append(pytest.param(function, values, id=function.__name__))
        return function

    return register


def doubles(*shape, seed=0):
    return sample(shape, "f8", seed)


def labels(shape, count, seed=0):
    return np.random.default_rng(seed).integers(0, count, shape)


@given((7, 37))
def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


@given((3, 5, 33), (33,), (33,))
def layer_norm(x, gain, bias, eps=1e-5):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) + bias


@given(sample((5, 70), "f2"), sample(70, "f2"))
def rms_norm(x, gain):
    wide = x.astype(np.float32)
    return (wide * (np.mean(wide**2, -1, keepdims=True) + 1e-6) ** -0.5).astype(x.dtype) * gain


@given((4, 6, 5, 7), (6,), np.ones(6, "f4"), 0.9)
def batch_norm(x, running_mean, running_var, momentum):
    mean, var = x.mean(axis=(0, 2, 3)), x.var(axis=(0, 2, 3))
    running_mean[:] = momentum * running_mean + (1 - momentum) * mean
    running_var *= momentum
    running_var += (1 - momentum) * var
    return (x - mean[:, None, None]) / np.sqrt(var + 1e-5).reshape(1, -1, 1, 1)


@given(doubles(9, 21))
def gelu(x):
    rough = 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    return rough, 0.5 * x * (1 + scipy.special.erf(x / math.sqrt(2)))


@given((11, 12), sample((12, 36)) / 4, 3)
def causal_attention(x, weights, heads):
    def attend(q, k, v):
        mask = (1 - np.tri(len(q), dtype=q.dtype)) * -1e10
        return softmax(q @ k.T / math.sqrt(q.shape[-1]) + mask) @ v

    parts = [np.split(part, heads, axis=-1) for part in np.split(x @ weights, 3, axis=-1)]
    return np.hstack([attend(*head) for head in zip(*parts, strict=True)])


@given((2, 3, 9, 8), (2, 3, 13, 8), (2, 3, 13, 5), np.array([13, 4]))
def padded_attention(q, k, v, lengths):
    scores = np.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
    keep = np.arange(k.shape[2]) < lengths[:, None]
    return softmax(np.where(keep[:, None, None, :], scores, -np.inf)) @ v


@given(doubles(2, 9, 8))
def rotary_embedding(x):
    angles = np.outer(np.arange(x.shape[1]), 1e4 ** (-np.arange(0, x.shape[2], 2) / x.shape[2]))
    out = np.empty_like(x)
    out[..., 0::2] = x[..., 0::2] * np.cos(angles) - x[..., 1::2] * np.sin(angles)
    out[..., 1::2] = x[..., 0::2] * np.sin(angles) + x[..., 1::2] * np.cos(angles)
    return out


@given((3, 5), (3, 4), (3, 4), (9, 16))
def lstm_cell(x, h, c, weights):
    gates = np.concatenate([x, h], axis=1) @ weights
    gates[:, :12] = 1 / (1 + np.exp(-gates[:, :12]))
    i, f, o, g = np.split(gates, 4, axis=1)
    c = f * c + i * np.tanh(g)
    return o * np.tanh(c), c


@given((2, 3, 9, 10), (4, 3, 3, 3))
def convolution_and_pooling(x, filters):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 0), (1, 1))), (3, 3), axis=(2, 3))
    y = np.maximum(np.tensordot(windows, filters, ([1, 4, 5], [1, 2, 3])), 0).transpose(0, 3, 1, 2)
    return y.reshape(2, 4, 4, 2, 5, 2).max(axis=(3, 5))


@given((13, 10), labels(13, 10))
def cross_entropy(logits, y):
    p, rows = softmax(logits), np.arange(len(y))
    loss = -np.log(p[rows, y]).mean()
    p[rows, y] -= 1
    return loss, p / len(y), (logits.argmax(1) == y).mean()


@given(labels(13, 10))
def one_hot(y):
    hot = np.zeros((y.size, 10), np.float32)
    hot[np.arange(y.size), y] = 1
    return hot, np.eye(10)[y], (y[:, None] == np.arange(10)).astype(np.uint8)


@given((20, 6), labels((3, 7), 20).astype("i4"), (3, 7, 6))
def embedding_and_gradient(table, tokens, upstream):
    gradient = np.zeros_like(table)
    np.add.at(gradient, tokens, upstream)
    return table[tokens], gradient


@given(doubles(9, 5), doubles(9, 2), {"w1": doubles(5, 7), "b1": doubles(7), "w2": doubles(7, 2)}, 0.1)
def training_step(x, y, parameters, rate):
    hidden = np.maximum(0, x.dot(parameters["w1"]) + parameters["b1"])
    error = hidden.dot(parameters["w2"]) - y
    back = error.dot(parameters["w2"].T)
    back[hidden <= 0] = 0
    for name, gradient in {"w2": hidden.T @ error, "w1": x.T @ back, "b1": back.sum(0)}.items():
        parameters[name] -= rate * gradient
    return float(np.square(error).sum())


@given((5, 19), (5, 19), (5, 19), abs(sample((5, 19))), 3.0)
def adam(p, g, m, v, step, rate=1e-2, betas=(0.9, 0.999)):
    m *= betas[0]
    m += (1 - betas[0]) * g
    v[...] = betas[1] * v + (1 - betas[1]) * g**2
    p -= rate * (m / (1 - betas[0] ** step)) / (np.sqrt(v / (1 - betas[1] ** step)) + 1e-8)


@given([sample((3, 4)), sample(9)], 1.5)
def clip_gradients(gradients, limit):
    norm = np.sqrt(sum(np.sum(g**2) for g in gradients))
    for g in gradients:
        g *= min(1.0, limit / (norm + 1e-6))
    return norm


@given((6, 35))
def quantise(x):
    scale = np.abs(x).max(axis=1, keepdims=True) / 127
    q = np.clip(np.round(x / scale), -128, 127).astype(np.int8)
    return q, q.astype(np.int32) @ q.T.astype(np.int32)


@given(doubles(14, 19), 3)
def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[0, :], u[:, -1] = u[1, :], 0
    return u


@given(doubles(10, 11))
def red_black(u):
    for r, c in ((1, 1), (2, 2), (1, 2), (2, 1)):
        around = u[r - 1 : -2 : 2, c:-1:2] + u[r + 1 :: 2, c:-1:2] + u[r:-1:2, c - 1 : -2 : 2]
        u[r:-1:2, c:-1:2] = (around + u[r:-1:2, c + 1 :: 2]) / 4


@given((9, 18), (9, 18), (9, 18))
def maxwell(ex, ey, hz):
    for t in range(2):
        ey[0, :] = t
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@given(doubles(41), doubles(41, seed=1), 0.3)
def wave(now, before, courant):
    after = 2 * now - before + courant**2 * (np.roll(now, 1) - 2 * now + np.roll(now, -1))
    before[:], now[:] = now, after


@given(labels((12, 17), 2).astype(bool))
def game_of_life(board):
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    neighbours = sum(np.roll(board, shift, (0, 1)) for shift in shifts)
    return (neighbours == 3) | (board & (neighbours == 2))


@given(abs(doubles(6, 7, 3)), np.array([[0, 0], [0, 1], [1, 0]]))
def lattice_streaming(f, velocities):
    for k, (dx, dy) in enumerate(velocities):
        f[:, :, k] = np.roll(np.roll(f[:, :, k], dx, axis=1), dy, axis=0)
    return f @ velocities / f.sum(2)[..., None]


@given(doubles(50, 3), doubles(4, 3, seed=1))
def k_means(points, centres):
    nearest = np.linalg.norm(points[:, None] - centres[None], axis=2).argmin(axis=1)
    return nearest, np.array([points[nearest == k].mean(axis=0) for k in range(len(centres))])


@given(doubles(17, 3), doubles(17, 3, seed=1), abs(doubles(17)), 0.01)
def n_body(position, velocity, mass, dt):
    apart = position[np.newaxis] - position[:, np.newaxis]
    cubed = (apart**2).sum(-1)
    cubed[cubed > 0] = cubed[cubed > 0] ** -1.5
    velocity += dt * np.einsum("ijk,ij,j->ik", apart, cubed, mass)
    position += dt * velocity
    return 0.5 * np.sum(mass[:, None] * velocity**2)


@given(doubles(12, 3) * 4, 7.0)
def lennard_jones(position, box):
    apart = position[:, None] - position
    apart -= box * np.round(apart / box)
    squared = np.sum(apart * apart, axis=2)
    np.fill_diagonal(squared, np.inf)
    near = squared[squared < 9.0]
    return np.sum(4 * (near**-6 - near**-3)) / 2, near.min(), near.max()


@given(abs(doubles(45)) + 9, abs(doubles(45, seed=1)) + 9, abs(doubles(45, seed=2)) + 0.1, 0.02, 0.3)
def black_scholes(spot, strike, years, rate, sigma):
    d1 = (np.log(spot / strike) + (rate + sigma**2 / 2) * years) / (sigma * np.sqrt(years))
    d2 = d1 - sigma * np.sqrt(years)
    price = spot * scipy.stats.norm.cdf(d1) - strike * np.exp(-rate * years) * scipy.special.ndtr(d2)
    return price, spot * scipy.stats.norm.pdf(d1) * np.sqrt(years)


@given(sample((9, 14), "c8"))
def mandelbrot(c):
    z, count = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(4):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        count[inside] += 1
    return count


@given(doubles(3, 10), 0.01)
def runge_kutta(state, dt):
    def lorenz(state):
        x, y, z = state
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    k1 = lorenz(state)
    k2 = lorenz(state + dt / 2 * k1)
    k3 = lorenz(state + dt / 2 * k2)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + lorenz(state + dt * k3))


@given(doubles(9, 9) + 9 * np.eye(9), doubles(9))
def conjugate_gradients(a, b):
    x, r, p = np.zeros(len(b)), b.copy(), b.copy()
    for _ in range(2):
        old, q = r @ r, a @ p
        x += old / (p @ q) * p
        r -= old / (p @ q) * q
        p = r + (r @ r) / old * p
    return x


@given(doubles(5, 5) + 5 * np.eye(5))
def lu_with_pivoting(a):
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@given(labels((6, 6), 50))
def shortest_paths(distance):
    for k in range(len(distance)):
        np.minimum(distance, distance[:, k, None] + distance[k], out=distance)


@given(doubles(4), doubles(4, 4), doubles(5, 4, seed=1))
def viterbi(start, transitions, emissions):
    score, back = start + emissions[0], np.zeros(emissions.shape, int)
    for t in range(1, len(emissions)):
        paths = score[:, None] + transitions
        back[t], score = paths.argmax(0), paths.max(0) + emissions[t]
    path = [score.argmax()]
    for t in range(len(emissions) - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.array(path[::-1])


@given(doubles(30, 2), doubles(3, 2, seed=1), abs(doubles(3, 2)) + 0.5)
def mixture_step(x, means, variances):
    log_p = -0.5 * ((x[:, None] - means) ** 2 / variances + np.log(2 * np.pi * variances)).sum(2)
    share = np.exp(log_p - scipy.special.logsumexp(log_p, axis=1, keepdims=True))
    return share.T @ x / share.sum(0)[:, None]


@given(abs(sample((7, 4))))
def box_overlaps(boxes):
    boxes[:, 2:] += boxes[:, :2]
    low = np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = (np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - low).clip(min=0).prod(2)
    area = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    return shared / (area[:, None] + area - shared)


@given((9, 11), abs(doubles(20)) * 3, abs(doubles(20, seed=1)) * 3)
def bilinear(image, y, x):
    y0 = np.clip(np.floor(y).astype(int), 0, image.shape[0] - 2)
    x0 = np.clip(x.astype(np.int32), 0, image.shape[1] - 2)
    top = image[y0, x0] * (1 - (x - x0)) + image[y0, x0 + 1] * (x - x0)
    bottom = image[y0 + 1, x0] * (1 - (x - x0)) + image[y0 + 1, x0 + 1] * (x - x0)
    return top + (bottom - top) * (y - y0)


@given(labels((9, 13, 3), 256).astype("u1"))
def image_pipeline(rgb):
    curve = (255 * (np.arange(256) / 255) ** 0.45 + 0.5).astype(np.uint8)
    grey = (rgb.astype(np.uint16) * np.array([77, 150, 29], np.uint16)).sum(-1) >> 8
    return curve[rgb[..., ::-1]], np.hypot(*np.gradient(grey)), np.bincount(grey.ravel(), minlength=256)


@given(np.where(doubles(15, 6) > 1, np.nan, doubles(15, 6)))
def impute(x):
    missing = np.isnan(x)
    filled = np.where(missing, np.nanmean(x, axis=0), x)
    return (filled - filled.mean(0)) / filled.std(0, ddof=1), x[~missing].max(), missing.sum()


@given(labels(40, 4), labels(40, 4, seed=1))
def confusion(truth, guess):
    counts = np.zeros((4, 4), int)
    np.add.at(counts, (truth, guess), 1)
    return np.diag(counts) / counts.sum(axis=1)


@given(labels(25, 9) - 1, doubles(7))
def look_up_where_valid(codes, table):
    valid = (codes >= 0) & (codes < len(table))
    out = np.full(codes.shape, np.nan)
    out[valid] = table[codes[valid]]
    return out


@given(labels(33, 2**62).astype("u8"))
def hash_mix(x):
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x ^= x >> np.uint64(27)
    return x % 1000, (x >> 11) * 2.0**-53


@dataclass
class Particles:
    position: np.ndarray
    velocity: np.ndarray

    def __eq__(self, other):
        return np.allclose(self.position, other.position) and np.allclose(self.velocity, other.velocity)


@given(Particles(doubles(11, 2), doubles(11, 2, seed=1)), 0.5)
def bounce(particles, dt):
    particles.position = particles.position + dt * particles.velocity
    particles.velocity[np.abs(particles.position) > 1] *= -1
    particles.position[particles.position[:, 1] < 0, 1] = 0


@pytest.mark.parametrize(("function", "args"), CASES)
def test_program(function, args):
    check(function, *args)
