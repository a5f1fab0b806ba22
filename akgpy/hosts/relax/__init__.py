"""A module pass for TVM's Relax.

``blocks`` cuts each run of bindings into regions and what stays with Relax. ``reading`` makes tensor
expressions of a region's calls, by the tables in ``operators`` and ``layers``. ``library`` compiles all
regions into one external module, which none of TVM's later passes can rewrite.
"""

from akgpy.hosts.relax.passing import relax_pass

__all__ = ["relax_pass"]
