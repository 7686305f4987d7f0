"""Reductions, and the other ops that run along an axis: reduce.h and sort.h."""

from typing import NamedTuple, Protocol

from ._calls import Sizes, as_axes, as_sizes, checked, forms, named
from ._library import lib
from ._tensor import Operand, Tensor, adopt, apply, handle


class _Reduction(Protocol):
    def __call__(
        self, x: Operand, axes: Sizes | None = None, *, keep_dims: bool = False, out: Tensor | None = None
    ) -> Tensor: ...


def _reduction(name: str) -> _Reduction:
    new, into = forms(name)

    def function(
        x: Operand, axes: Sizes | None = None, *, keep_dims: bool = False, out: Tensor | None = None
    ) -> Tensor:
        return apply(new, into, out, handle(x), [(as_axes(axes), keep_dims)])

    return named(name, function)


sum = _reduction("sum")
absolute_sum = _reduction("absolute_sum")
product = _reduction("product")
mean = _reduction("mean")
max = _reduction("max")
min = _reduction("min")
argmax = _reduction("argmax")
argmin = _reduction("argmin")
any = _reduction("any")
all = _reduction("all")


def variance(
    x: Operand,
    axes: Sizes | None = None,
    *,
    correction: float = 0,
    keep_dims: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of squared deviations over (count - correction)."""
    options = [(as_axes(axes), keep_dims)]
    return apply(lib.td_variance, lib.td_variance_into, out, handle(x), correction, options)


def sum_to(x: Operand, shape: Sizes, *, out: Tensor | None = None) -> Tensor:
    """Undoes a broadcast from `shape`."""
    return apply(lib.td_sum_to, lib.td_sum_to_into, out, handle(x), [as_sizes(shape)])


def cumsum(x: Operand, axis: int, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_cumsum, lib.td_cumsum_into, out, handle(x), axis)


def softmax(x: Operand, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_softmax, lib.td_softmax_into, out, handle(x), axis)


def log_softmax(x: Operand, axis: int = -1, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_log_softmax, lib.td_log_softmax_into, out, handle(x), axis)


_ORDER = {False: lib.TD_ASCENDING, True: lib.TD_DESCENDING}


def sort(x: Operand, axis: int = -1, *, descending: bool = False, out: Tensor | None = None) -> Tensor:
    """Equal elements keep their order, and NaN counts as the largest."""
    return apply(lib.td_sort, lib.td_sort_into, out, handle(x), axis, _ORDER[descending])


def argsort(x: Operand, axis: int = -1, *, descending: bool = False, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_argsort, lib.td_argsort_into, out, handle(x), axis, _ORDER[descending])


class Ranked(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(
    x: Operand, k: int, axis: int = -1, *, descending: bool = True, out: tuple[Tensor, Tensor] | None = None
) -> Ranked:
    given = handle(x), k, axis, _ORDER[descending]
    if out is not None:
        checked(lib.td_top_k_into([(out[0]._handle, out[1]._handle)], *given))
        return Ranked(*out)
    ranked = lib.td_top_k(*given)
    return Ranked(adopt(ranked.values), adopt(ranked.indices))
