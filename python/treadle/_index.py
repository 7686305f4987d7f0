"""Reads an index, written as in NumPy, into what td_slice_by and td_take need."""

from types import EllipsisType
from typing import Any

from ._calls import INTEGER, Pointer
from ._library import lib

END: int = lib.TD_END
WHOLE = (END, END, 1, False)


def read_index(x: Pointer, index: object) -> tuple[list[tuple[Any, int, int, bool]], list[int], Any, int]:
    """The selectors, the axes to add to their view, and any array of indices with the view's axis for it."""
    parts: tuple[Any, ...] = index if isinstance(index, tuple) else (index,)
    selectors: list[tuple[Any, int, int, bool]] = []
    new_axes, indices, indexed_axis, axis = [], None, 0, 0
    for part in parts:
        if type(part) is slice:
            start, stop, step = part.start, part.stop, part.step
            start, stop = END if start is None else start, END if stop is None else stop
            selectors.append((start, stop, 1 if step is None else step, False))
        elif isinstance(part, INTEGER) and type(part) is not bool:
            selectors.append((part, 0, 1, True))
            continue
        elif part is None:
            new_axes.append(axis)
        elif part is Ellipsis:
            if sum(other is Ellipsis for other in parts) > 1:
                raise IndexError("an index can hold only one ellipsis")
            skipped = max(lib.td_rank(x) - sum(other is not None for other in parts) + 1, 0)
            selectors += [WHOLE] * skipped
            axis += skipped - 1
        else:
            # Where a slice parts an array from an integer, NumPy moves the array's axes to the front.
            picks = [i for i, other in enumerate(parts) if not isinstance(other, slice | EllipsisType | None)]
            if indices is not None or picks[-1] - picks[0] >= len(picks):
                raise IndexError("an index can hold one array, with any integers next to it")
            indices, indexed_axis = part, axis
            selectors.append(WHOLE)
        axis += 1

    return selectors, new_axes, indices, indexed_axis
