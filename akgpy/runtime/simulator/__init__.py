"""Runs CUDA text on the CPU."""
