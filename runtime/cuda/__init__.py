"""CUDA text to something callable: on a GPU, or on the CPU for checking. Nothing here loads CUDA at import."""
