"""Runs CUDA text on the CPU.

``translation`` and ``ptx`` turn the text into C++, ``toolchain`` compiles that against ``cuda.h``, and
``native`` hands each launch to ``runtime.cpp``.
"""

from akgpy.runtime.simulator.counts import Counts
from akgpy.runtime.simulator.running import Simulator

__all__ = ["Counts", "Simulator"]
