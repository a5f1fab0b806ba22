"""Programs that are built ahead of time.

``saving`` describes a program by plain ``records``, ``codec`` turns those into JSON and blocks of bytes, and
``archive`` keeps them in one file. ``loading`` goes the other way, and needs no isl. ``native`` makes a C
library.
"""
