"""The tensors that a kernel starts from: filled by a recipe, and shown to the reference."""

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.dsl.expectation import Expected, expect
from polyevo.dsl.reference.run import Given
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.tuner.memory import available_bytes
from polyevo.tuner.verify.buffers import GuardedBuffer
from polyevo.tuner.verify.inputs import Recipe, fill
from polyevo.tuner.verify.palette import Palette
from polyevo.tuner.verify.usage import Usage, usage_of

_MOST_KEPT_BYTES = 1 << 29


def _longest_chain(statement: Statement) -> float:
    """Kernels cascade their sums, and a bound for one chain of millions would be a quarter of the sum.

    Only a product's tiles run long chains, and a single total has none.
    """
    return 1 << 14 if statement.subscripts else 1 << 11


class Operands:
    """The inputs, and what the carried outputs start as."""

    def __init__(self, sized: SizedProgram) -> None:
        self.sized = sized
        self.inputs = [GuardedBuffer(sized.tensors[name]) for name in sized.inputs]
        outputs = (sized.tensors[name] for name in sized.outputs)
        self.carried = {out.name: np.empty(out.shape, out.dtype.numpy) for out in outputs if out.carried}
        self.usage = usage_of(sized) | {name: Usage() for name in self.carried}
        self._arrays = {buffer.tensor.name: buffer.array for buffer in self.inputs} | self.carried
        self._flat = {buffer.tensor.name: buffer.flat for buffer in self.inputs}
        self._flat |= {name: array.reshape(-1) for name, array in self.carried.items()}
        self._palette = functools.cache(functools.partial(Palette, sized))
        self._held: dict[str, Recipe] = {}
        # Each check goes through several recipes, and copying is much quicker than drawing.
        self._kept: dict[tuple[str, Recipe], NDArray[Any]] = {}
        self._room = min(_MOST_KEPT_BYTES, available_bytes() // 8)

    def load(self, recipe: Recipe, keep: bool = False) -> None:
        for name, flat in self._flat.items():
            self._write(name, recipe)
            if keep and (name, recipe) not in self._kept and flat.nbytes <= self._room:
                self._kept[name, recipe] = flat.copy()
                self._room -= flat.nbytes

    def expect(self, recipe: Recipe, work: int) -> tuple[Expected, ...]:
        """This may overwrite the tensors."""
        return tuple(map(self._palette(recipe.classes).shuffled, self._expect(recipe, work=work)))

    def expect_at(self, recipe: Recipe, output: str, elements: NDArray[Any]) -> Expected:
        palette = self._palette(recipe.classes)
        expected = self._expect(recipe, elements={output: palette.ranked(output, elements)})
        return palette.shuffled(expected[self.sized.outputs.index(output)])

    def _expect(self, recipe: Recipe, **selection: Any) -> tuple[Expected, ...]:
        inputs = [self._given(name, recipe) for name in self.sized.inputs]
        carried = {name: self._given(name, recipe) for name in self.carried}
        return expect(self.sized, inputs, carried, chain=_longest_chain, **selection)

    def _given(self, name: str, recipe: Recipe) -> Given:
        if (values := self._by_class(name, recipe)) is not None:
            return self._palette(recipe.classes).piecewise(name, values)
        self._write(name, recipe)
        return self._arrays[name]

    def _by_class(self, name: str, recipe: Recipe) -> NDArray[Any] | None:
        """None for a tensor whose elements are all drawn one by one."""
        tensor, shape = self.sized.tensors[name], self._palette(recipe.classes).shape(name)
        if shape == tensor.shape:
            return None
        values = np.empty(shape, tensor.dtype.numpy)
        self._draw(name, recipe, values.reshape(-1))
        return values

    def _draw(self, name: str, recipe: Recipe, flat: NDArray[Any]) -> None:
        fill(flat, self.sized.tensors[name], self.usage[name], recipe, list(self._flat).index(name))

    def _write(self, name: str, recipe: Recipe) -> None:
        if self._held.pop(name, None) != recipe:
            buffer = next((each for each in self.inputs if each.tensor.name == name), None)
            with buffer.writable() if buffer else contextlib.nullcontext():
                if (name, recipe) in self._kept:
                    self._flat[name][:] = self._kept[name, recipe]
                elif (values := self._by_class(name, recipe)) is not None:
                    self._palette(recipe.classes).spread(name, values, self._arrays[name])
                else:
                    self._draw(name, recipe, self._flat[name])
        self._held[name] = recipe
