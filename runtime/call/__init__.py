"""A call: its checks, its warm path, and its place in PyTorch's autograd and graphs."""
