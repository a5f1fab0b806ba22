"""The solver for an NPU: cores without threads, whose pipes copy and compute whole tiles.

``code`` says what a tile needs done, ``routes`` through which memories its data pass, ``space`` how many bytes
that takes in each, ``blocks`` how the cores share the tiles, ``streams`` and ``pricing`` how long it takes,
and ``plans`` makes a plan of one candidate.
"""
