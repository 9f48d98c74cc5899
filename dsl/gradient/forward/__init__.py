"""A program in a form in which the backward pass can read any value that it has computed.

Each nest gives a new tensor its final value. The exception is a *cell*: a tensor that outlives a `for` block and is
written in it. Only a `CellWrite` changes one, with a term that other nests have computed.

| File | Job |
|---|---|
| `definitions.py` | That form |
| `translation.py` | Names, ranges and blocks |
| `versions.py`, `writes.py` | One statement, for an ordinary target and for a cell |
| `snapshots.py` | Copies of what a step reads from a cell, where a later write may change it |
"""
