"""The optimizer's form of a program: stages over buffers, and questions about them that need no isl."""
