"""The layout of the tensors between the kernels of a graph, which is ours to choose."""
