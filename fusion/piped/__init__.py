"""Nests for an NPU, whose units take one operation at a time over a whole tile.

Each intermediate value then takes room in a scratchpad. So the operations are listed before the tile is
chosen, and the solver is told exactly what they hold.
"""
