"""Symbolic sizes, from PyTorch's symbols to the names in a program.

| File | Job |
|---|---|
| `values.py` | Reads PyTorch's symbolic numbers without adding a guard, and evaluates them for a call |
| `scope.py` | New symbols to trace with, whose guards are ours to check |
| `lengths.py` | The arithmetic that rules do on sizes, in the language's formulas |
| `forms.py` | A graph's tensors and numbers in those formulas |
| `calls.py` | Their values in a call, and whether all that was assumed of them holds |
"""
