"""PyTorch's ATen operators."""
