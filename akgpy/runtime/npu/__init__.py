"""The simulator of an NPU. It knows the hardware tree and the instructions, and nothing of the solver.

Control flow never depends on data. So ``stream`` first runs every core's loops, which lists the instructions
that it issues. ``rules`` checks their paths, sizes and alignment. ``executing`` then runs them on the bytes
in ``memories``, and ``timing`` steps through them with their ``costs``, which needs no data.
"""
