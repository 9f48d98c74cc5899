"""From the gradients of a program's outputs to those of its inputs.

| File | Job |
|---|---|
| `reversal.py` | The nests and the blocks in reverse |
| `pullback.py`, `reductions.py` | What one nest's gradient gives to each of its reads |
| `reach.py`, `masks.py` | Which elements the outputs depend on |
| `invariance.py` | The extremes that they do not vary with |
| `sharing.py` | One matrix product for the gradients of several reads |
| `transposition.py`, `summation.py` | From "add this at these subscripts" to "this element gets this" |
| `picks.py` | The same without a scatter, for one element of each row |
| `accumulation.py` | The same within a block, for a tensor that outlives the step |
| `recurrences.py` | The gradient of a nest that reads its own target |
| `history.py` | What a backward step needs of its forward step: computed again, or kept from the forward run |
"""
