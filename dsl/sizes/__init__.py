"""Integer arithmetic on indices and sizes, and range inference in it. A fixed size is a formula that is a number.

| File | Job |
|---|---|
| `linear.py` | Sums of terms, and the intervals that expressions lie in |
| `formula.py` | Sums whose terms are products: the normal form of exact arithmetic |
| `inequalities.py`, `guards.py` | What follows from the conditions around a read |
| `bounding.py` | The least value of a formula over ranges, and the range in which a formula is not negative |
| `inference.py` | The rounds of range inference, for numbers, open sizes and size names alike |
| `extents.py`, `opening.py` | Formulas of open sizes: their arithmetic, their one form, and their refusals |
| `premises.py` | What a kernel for open sizes presumes of each call |
| `shapes.py`, `exact.py` | A call's sizes, and substituting them |
| `statement.py`, `skipping.py` | One statement at those sizes, and what can be wrong with its ranges |
| `steps.py`, `definition.py` | Blocks, and the whole def |
"""
