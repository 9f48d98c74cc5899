"""The arrays that a call accepts on the host, and what their strides say. `cuda` adds those on a GPU."""
