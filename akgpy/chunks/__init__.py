"""Running a graph in chunks: one more level of the tree, above main memory.

A graph that needs too much memory, runs for long or is meant for a cluster becomes a list of *stages*. A stage
computes a few tensors, its *roots*, and all that is too large to hold on the way to them. It *cuts* some of
their axes, which gives a grid of *chunks*. Chunks of one shape share a *piece*: a small graph over windows of
the stage's sources, which is compiled as any other. Where a cut axis is reduced, the pieces give the reducer's
states, and those merge in the order of the chunks.

``cuts`` finds the axes, ``pieces`` and ``merging`` make the graphs, ``stages`` prices them, and ``search``
chooses. ``policy`` says when all this is needed. What they find is a ``route``, along which ``running`` steps
through the chunks, over the arrays of ``stores``, here or on a ``cluster``.
"""
