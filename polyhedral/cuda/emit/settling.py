"""Settles a thread's running sums into their totals, where the stage is a cascade (see `cascades.py`)."""

from collections.abc import Iterator, Sequence

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.plan.mapping import StageMapping
from polyevo.polyhedral.emit.loops import Array, Element, literal
from polyevo.polyhedral.ir.cascades import settling_values


class Totals:
    """Declares a total for each element of `sums`. Without a cascade, it emits nothing."""

    def __init__(self, evaluator: Evaluator, mapping: StageMapping, sums: Sequence[Array]) -> None:
        self.evaluator, self.frame, self.mapping = evaluator, evaluator.frame, mapping
        self.sums = sums if mapping.cascade else []
        self.totals = [
            self.frame.declare(Array(f"{each.name}_total", each.dtype, (mapping.cells,), "register"))
            for each in self.sums
        ]
        self.steps = Element(Array(f"{mapping.stage.name}_steps", DType.INT32, (), "register"), ())
        if self.sums:
            self.frame.declare(self.steps.array)

    def end_step(self) -> None:
        """Each thread counts its own steps, since their loops may be nested and vary in length."""
        if not (cascade := self.mapping.cascade):
            return
        evaluator, chain = self.evaluator, max(cascade.chain // self.mapping.terms_in_step, 1)
        steps = evaluator.apply("add", evaluator.current(self.steps, DType.INT32), literal(DType.INT32, 1))
        evaluator.assign(self.steps, steps)
        with self.frame.builder.when(evaluator.apply("eq", steps, literal(DType.INT32, chain))):
            evaluator.assign(self.steps, literal(DType.INT32, 0))
            for total, running in self._pairs():
                dtype = total.array.dtype
                values = [evaluator.current(each, dtype) for each in (total, running)]
                point = Point(known=dict(zip(settling_values(dtype), values, strict=True)))
                for place, node in zip((total, running), cascade.settled(dtype), strict=True):
                    evaluator.assign(place, evaluator.value(node, point))

    def finish(self) -> None:
        """Leaves the whole sums where the running ones were."""
        for total, running in self._pairs():
            values = [self.evaluator.current(each, total.array.dtype) for each in (total, running)]
            self.evaluator.assign(running, self.evaluator.apply("add", *values))

    def _pairs(self) -> Iterator[tuple[Element, Element]]:
        """Each total with its running sum, from inside the loop over a thread's cells."""
        for totals, sums in zip(self.totals, self.sums, strict=True):
            with self.frame.integers.counter("cell", self.mapping.cells) as cell:
                yield Element(totals, (cell,)), Element(sums, (cell,))
