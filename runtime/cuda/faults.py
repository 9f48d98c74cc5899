"""Where kernels report failed bounds checks: the host's memory, mapped on the GPU, so that no copy is needed."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.library import Fault
from polyevo.runtime.cuda.gpu import LocalGpu, kept_for_ever
from polyevo.runtime.cuda.parameters import fault_in

_RECORDS_PER_PAGE = 256


@dataclass(frozen=True)
class Record:
    words: Array
    address: int  # on the GPU

    @property
    def is_written(self) -> bool:
        """At any time. The subscript may not be there yet."""
        return bool(self.words[0])

    def take_fault(self) -> Fault | None:
        """Once the kernels have ended. It is ready for others afterwards."""
        if fault := fault_in(self.words):
            self.words[:] = 0
        return fault


def borrow_record(gpu: LocalGpu) -> Record:
    spare = _spare(gpu)
    while True:
        try:
            return spare.pop()
        except IndexError:
            with gpu.current() as cuda:
                flags = cuda.host_alloc_flags.DEVICEMAP
                page = kept_for_ever(cuda.pagelocked_zeros((_RECORDS_PER_PAGE, 2), np.int64, mem_flags=flags))
                start = int(page.base.get_device_pointer())
            spare.extend(Record(words, start + place * words.nbytes) for place, words in enumerate(page))


def return_record(gpu: LocalGpu, record: Record) -> Fault | None:
    """Only when no kernel can still write to it. Gives what it held."""
    fault = record.take_fault()
    _spare(gpu).append(record)
    return fault


@cache
def _spare(gpu: LocalGpu) -> list[Record]:
    return []
