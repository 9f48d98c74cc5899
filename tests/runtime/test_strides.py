import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from polyevo.runtime.arrays.strides import as_dense, layout_of, overlaps_itself


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 4), (1, 1, 5), (2, 0, 3)])
def test_every_transposition_is_read_in_place(shape):
    for order in itertools.permutations(range(3)):
        array = np.zeros(shape).transpose(order)
        assert as_dense(array, layout_of(array)) is array


def test_the_stride_of_a_single_element_does_not_change_the_layout():
    transposed = np.zeros((3, 4)).T
    assert layout_of(transposed[:, None]) == layout_of(np.zeros((3, 1, 4)).T) == (2, 1, 0)
    assert layout_of(np.zeros((1, 4)).T) == (0, 1)


@pytest.mark.parametrize("layout", list(itertools.permutations(range(3))))
def test_a_copy_has_the_values_in_the_layout_asked_for(layout):
    array = np.arange(48, dtype=">i4").reshape(2, 3, 8)[::-1, :, ::2]
    copy = as_dense(array, layout)
    assert (copy == array).all()
    assert copy.dtype.isnative
    assert layout_of(copy) == layout


def test_only_arrays_with_shared_elements_overlap_themselves():
    base = np.zeros((6, 7))
    assert not any(map(overlaps_itself, [base, base.T, base[::-2, ::3], base[:, None], base[:0], base[0, 0, ...]]))
    assert all(map(overlaps_itself, [np.broadcast_to(base[0], (2, 7)), sliding_window_view(base[0], 3)]))
