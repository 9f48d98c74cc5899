"""Which binary a plain call runs: one for exactly its shapes, or one whose sizes the kernel has opened."""
