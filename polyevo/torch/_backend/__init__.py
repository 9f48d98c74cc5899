"""The `torch.compile` backend.

AOTAutograd gives graphs of PyTorch's own operators, undecomposed. `partition` finds regions in them. Only a region that
becomes a kernel is decomposed, so all the rest still runs the library calls that eager mode would.
"""
