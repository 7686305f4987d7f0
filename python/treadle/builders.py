"""New tensors, plain and random: create.h and random.h."""

from typing import Any, Protocol

from ._calls import Pointer, Sizes, as_sizes, checked, forms, named, nonzero, owned
from ._library import lib
from ._tensor import DType, Operand, Tensor, adopt, apply, handle, in_dtype, retain


def empty(shape: Sizes, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_empty(dtype, [as_sizes(shape)]))


def zeros(shape: Sizes, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_zeros(dtype, [as_sizes(shape)]))


def ones(shape: Sizes, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_ones(dtype, [as_sizes(shape)]))


def full(shape: Sizes, value: float, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_full(dtype, [as_sizes(shape)], value))


def fill(out: Tensor, value: float) -> Tensor:
    checked(lib.td_full_into(out._handle, value))
    return out


def _sequence(op: str, dtype: DType | None, out: Tensor | None, *given: float) -> Tensor:
    new, into = forms(op)
    if out is None:
        return adopt(new(dtype or DType.f32, *given))
    return apply(new, into, in_dtype(out, dtype), *given)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DType | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """start, start + step, ... up to but without `stop`. The default dtype is out's, or else f32."""
    return _sequence("arange", dtype, out, *((0, start) if stop is None else (start, stop)), step)


def linspace(
    start: float, stop: float, count: int, dtype: DType | None = None, *, out: Tensor | None = None
) -> Tensor:
    return _sequence("linspace", dtype, out, start, stop, count)


def eye(rows: int, columns: int | None = None, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_eye(dtype, rows, rows if columns is None else columns))


def causal_mask(queries: int, keys: int, dtype: DType = DType.f32) -> Tensor:
    return adopt(lib.td_causal_mask(dtype, queries, keys))


class _Window(Protocol):
    def __call__(
        self, size: int, dtype: DType = DType.f32, *, symmetric: bool = False, out: Tensor | None = None
    ) -> Tensor: ...


def _window(name: str) -> _Window:
    new, into = forms(name)

    def function(
        size: int, dtype: DType = DType.f32, *, symmetric: bool = False, out: Tensor | None = None
    ) -> Tensor:
        return apply(new, into, out, size, [{"dtype": dtype, "symmetric": symmetric}])

    return named(name, function)


blackman_window = _window("blackman_window")
hann_window = _window("hann_window")


def hamming_window(
    size: int,
    dtype: DType = DType.f32,
    *,
    symmetric: bool = False,
    alpha: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """alpha - (1 - alpha) cos(t). The default alpha is 0.54."""
    options = {"dtype": dtype, "symmetric": symmetric, "alpha": nonzero("alpha", alpha)}
    return apply(lib.td_hamming_window, lib.td_hamming_window_into, out, size, [options])


class Generator:
    """Random tensors. A draw depends only on the seed and on how many came before it.

    A draw takes a shape, or a tensor to fill as `out`.
    """

    def __init__(self, seed: int = 0) -> None:
        self._handle: Pointer = owned(lib.td_generator_create(seed), lib.td_generator_destroy)

    @property
    def state(self) -> Tensor:
        """The seed and the number of draws. Copy from it to save the generator, and into it to restore."""
        return retain(lib.td_generator_state(self._handle))

    def _draw(self, op: str, shape: Sizes | None, out: Tensor | None, *given: Any) -> Tensor:
        new, into = forms(op)
        if out is None:
            return adopt(new(self._handle, [as_sizes(shape)], *given))
        if shape is not None and as_sizes(shape) != as_sizes(out.shape):
            raise ValueError(f"{op}: out has shape {out.shape}, not {shape}")
        return apply(new, into, out, self._handle, *given)

    def normal(
        self,
        shape: Sizes | None = None,
        mean: float = 0,
        std: float = 1,
        dtype: DType = DType.f32,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        return self._draw("normal", shape, out, [{"mean": mean, "std": nonzero("std", std), "dtype": dtype}])

    def uniform(
        self,
        shape: Sizes | None = None,
        low: float = 0,
        high: float = 1,
        dtype: DType = DType.f32,
        *,
        out: Tensor | None = None,
    ) -> Tensor:
        nonzero("high - low", high - low)
        return self._draw("uniform", shape, out, [{"low": low, "high": high, "dtype": dtype}])

    def integers(
        self, shape: Sizes | None = None, *, low: int = 0, high: int, out: Tensor | None = None
    ) -> Tensor:
        return self._draw("random_integers", shape, out, low, high)

    def permutation(self, count: int, *, out: Tensor | None = None) -> Tensor:
        return apply(lib.td_permutation, lib.td_permutation_into, out, self._handle, count)

    def sample_rows(
        self, x: Operand, count: int, *, with_replacement: bool = False, out: Tensor | None = None
    ) -> Tensor:
        given = self._handle, handle(x), count, with_replacement
        return apply(lib.td_sample_rows, lib.td_sample_rows_into, out, *given)

    def dropout(self, x: Operand, probability: float, *, out: Tensor | None = None) -> Tensor:
        return apply(lib.td_dropout, lib.td_dropout_into, out, self._handle, handle(x), probability)
