"""Tensors that share their parent's storage, and copies of them: view.h."""

from collections.abc import Sequence
from typing import NamedTuple

from ._calls import MAX_RANK, Sizes, as_axes, as_sizes, checked, from_text, nonzero
from ._library import ffi, lib
from ._tensor import Operand, Tensor, adopt, handle

_TENSORS = ffi.typeof("td_tensor *[]")


def narrow(x: Operand, axis: int, start: int, length: int) -> Tensor:
    return adopt(lib.td_narrow(handle(x), axis, start, length))


def split(
    x: Operand, sizes: Sequence[int], axis: int = 0, *, out: Sequence[Tensor] | None = None
) -> list[Tensor]:
    """Views with these sizes along an axis; with `out`, copies in those tensors."""
    if out is not None:
        outs = [part._handle for part, _ in zip(out, sizes, strict=True)]
        checked(lib.td_split_into(outs, handle(x), axis, list(sizes), len(sizes)))
        return list(out)
    parts = ffi.new(_TENSORS, len(sizes))
    lib.td_split(handle(x), axis, tuple(sizes), parts, len(sizes))
    return [adopt(part) for part in parts] or checked([])  # with no parts, none can report a failure


def permute(x: Operand, axes: Sequence[int]) -> Tensor:
    return adopt(lib.td_permute(handle(x), [as_sizes(axes)]))


def transpose(x: Operand, first: int = -2, second: int = -1) -> Tensor:
    return adopt(lib.td_transpose(handle(x), first, second))


def reshape(x: Operand, shape: Sizes) -> Tensor:
    """A view whenever strides can express it, and otherwise a copy."""
    return adopt(lib.td_reshape(handle(x), [as_sizes(shape)]))


def expand(x: Operand, shape: Sizes) -> Tensor:
    return adopt(lib.td_expand(handle(x), [as_sizes(shape)]))


def flip(x: Operand, axes: Sizes | None = None) -> Tensor:
    return adopt(lib.td_flip(handle(x), [as_axes(axes)]))


def squeeze(x: Operand, axes: Sizes | None = None) -> Tensor:
    return adopt(lib.td_squeeze(handle(x), [as_axes(axes)]))


def unsqueeze(x: Operand, axis: int) -> Tensor:
    return adopt(lib.td_unsqueeze(handle(x), axis))


def sliding_windows(x: Operand, axis: int, size: int, step: int = 1) -> Tensor:
    """That axis counts the windows, and a new last one runs within each."""
    return adopt(lib.td_sliding_windows(handle(x), axis, size, step))


def parent_index(x: Tensor, index: Sequence[int]) -> tuple[int, ...]:
    """Where x's element `index` lies in x.parent."""
    found, parent = ffi.new("int64_t[]", MAX_RANK), x.parent
    checked(lib.td_parent_index(x._handle, list(index), len(index), found))
    return tuple(found[0 : (x if parent is None else parent).ndim])


class Contiguity(NamedTuple):
    explanation: str
    run: int  # how many elements at a time follow each other in memory
    coverage: float  # the share of the parent's elements that the view names


def analyze_contiguity(x: Tensor) -> Contiguity:
    found = checked(lib.td_analyze_contiguity(x._handle))
    return Contiguity(from_text(found.explanation), found.run, found.coverage)


def contiguous(x: Operand) -> Tensor:
    return adopt(lib.td_contiguous(handle(x)))


def materialize(x: Operand, *, at_first_use: bool = False, budget: int | None = None) -> Tensor:
    """A contiguous copy that costs at most `budget` bytes, or else a MemoryError."""
    strategy = lib.TD_COPY_AT_FIRST_USE if at_first_use else lib.TD_COPY_NOW
    options = {"strategy": strategy, "budget": nonzero("budget", budget)}
    return adopt(lib.td_materialize(handle(x), [options]))


def materialize_cost(x: Tensor) -> int:
    return int(lib.td_materialize_cost(x._handle))
