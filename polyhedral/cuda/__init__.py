"""The NVIDIA target: blocks, threads and registers, shared memory, and CUDA C++."""
