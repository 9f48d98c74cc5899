"""Kernels that follow each other run on bare addresses, with what passes between them in one arena.

A model's weights push the interpreter out of the caches, so an ordinary call between two products takes many times as
long as it does in a loop.
"""
