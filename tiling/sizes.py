"""Arithmetic on sizes, each of which is a number or an array over a grid of candidates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def cut(a: Any, b: Any) -> Any:
    return -(-a // b) if type(a) is type(b) is int else np.ceil(a / b)


def padded_to(size: Any, multiple: Any) -> Any:
    return cut(size, multiple) * multiple


def product(sizes: Sequence[Any], axes: Iterable[int]) -> Any:
    count: Any = 1
    for axis in axes:  # multiplying an array by 1 would cost as much as any other product
        size = sizes[axis]
        if type(size) is not int or size != 1:
            count = size if type(count) is int and count == 1 else count * size
    return count
