"""Joining and padding tensors, and reading and writing them by index: index.h."""

from collections.abc import Sequence
from typing import Literal, Protocol

from ._calls import as_constant, forms, named
from ._library import lib
from ._tensor import Operand, Tensor, apply, handle, handles


def concatenate(parts: Sequence[Operand], axis: int = 0, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_concatenate, lib.td_concatenate_into, out, *handles(parts), axis)


def stack(parts: Sequence[Operand], axis: int = 0, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_stack, lib.td_stack_into, out, *handles(parts), axis)


def pad(
    x: Operand,
    widths: Sequence[tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    value: float = 0,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`widths` holds (before, after) for each axis, from the first."""
    before, after = [], []
    for first, last in widths:
        before.append(first)
        after.append(last)
    options = before, after, as_constant("td_pad_mode", mode), value
    return apply(lib.td_pad, lib.td_pad_into, out, handle(x), [options])


def take(x: Operand, indices: Operand, axis: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Whole slices: for axis 0, x[indices]."""
    return apply(lib.td_take, lib.td_take_into, out, handle(x), handle(indices), axis)


def gather(x: Operand, indices: Operand, axis: int, *, out: Tensor | None = None) -> Tensor:
    """Single elements: for axis 1, result[i, j] = x[i, indices[i, j]]."""
    return apply(lib.td_gather, lib.td_gather_into, out, handle(x), handle(indices), axis)


class _Write(Protocol):
    def __call__(
        self, x: Operand, axis: int, indices: Operand, source: Operand, *, out: Tensor | None = None
    ) -> Tensor: ...


def _write(name: str) -> _Write:
    new, into = forms(name)

    def function(
        x: Operand, axis: int, indices: Operand, source: Operand, *, out: Tensor | None = None
    ) -> Tensor:
        return apply(new, into, out, handle(x), axis, handle(indices), handle(source))

    return named(name, function)


# A copy of x with `source` set or added where `take` would read, and where `gather` would.
put = _write("put")
index_add = _write("index_add")
scatter = _write("scatter")
scatter_add = _write("scatter_add")
