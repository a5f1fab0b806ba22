"""Compiling CUDA text, and launching it on a device."""
