"""A table that forgets, for what is worked out once for each region."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

MAX_REGIONS = 4096

Value = TypeVar("Value")


class Recent(Generic[Value]):
    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable, work_out: Callable[[], Value]) -> Value:
        try:
            value = self._values.pop(key)
        except KeyError:
            value = work_out()
        self.put(key, value)
        return value

    def put(self, key: Hashable, value: Value) -> None:
        self._values[key] = value
        if len(self._values) > MAX_REGIONS:
            self._values.popitem(last=False)
