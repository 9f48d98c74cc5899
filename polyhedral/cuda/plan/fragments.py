"""How an operand's fragments come from shared memory, and where that puts the sums among a warp's lanes.

`ldmatrix` takes any rows, so a warp's halves of 8 lines need not be adjacent. They interleave with the other warps',
and the sums then lie as any register tile does:

    line = (half * warps + warp) * 8 + g
"""

from dataclasses import dataclass

from polyevo.polyhedral.cuda.machine import LINE_BYTES, VECTOR_BYTES

Swizzle = tuple[tuple[int, int], ...]  # an element's offset is XORed with itself under each of these shifts and masks

LANES_OF_A_ROW, ROWS_OF_A_WARP = 4, 8

_BANK_BITS = range((LINE_BYTES // VECTOR_BYTES).bit_length() - 1)  # of a vector's number


@dataclass(frozen=True)
class FragmentLayout:
    itemsize: int
    is_transposed: bool  # whether the rows of its tile run across the depth, and not along it

    @property
    def adjacent(self) -> int:
        """The lines of one `g` that are neighbours. Transposed bytes come in pairs, with one for each half."""
        return 2 if self.is_transposed and self.itemsize == 1 else 1

    def swizzle(self, pitch: int) -> Swizzle:
        """The numbers of a request's eight vectors differ in three bits, which must all bear on their banks."""
        per_vector = VECTOR_BYTES // self.itemsize
        row = (pitch // per_vector).bit_length() - 1
        transposed = {1: (row, row + 2, row + 3), 4: (0, row, row + 1)} if self.is_transposed else {}
        varying = transposed.get(self.itemsize, (row, row + 1, row + 2))
        sources, targets = (b for b in varying if b not in _BANK_BITS), (b for b in _BANK_BITS if b not in varying)
        masks: dict[int, int] = {}
        for source, target in zip(sources, targets, strict=True):
            masks[source - target] = masks.get(source - target, 0) | per_vector << target
        return tuple(masks.items())
