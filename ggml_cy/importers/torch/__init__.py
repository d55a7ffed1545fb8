"""From a PyTorch module to a program of ATen ops."""
