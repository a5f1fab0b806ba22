"""The simulator of an NPU."""
