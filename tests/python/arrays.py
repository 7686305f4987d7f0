"""Random operands for the property tests: values for the references, laid out as any view for Treadle.

Hypothesis chooses the shapes, dtypes and arguments, and a seed for the values and layouts.
"""

import math
import os
from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import treadle as td

DTYPES = list(td.DType)
FLOATS = [td.f32, td.f64, td.f16, td.bf16]
INTEGERS = [dtype for dtype in DTYPES if dtype not in (*FLOATS, td.bool)]
EPSILON = {td.f64: 2.0**-52, td.f32: 2.0**-23, td.f16: 2.0**-10, td.bf16: 2.0**-7}


def numpy_type(dtype):
    """The NumPy type that holds a dtype's values. That of bf16 is f32."""
    if dtype in (td.bf16, td.bool):
        return np.dtype("f4" if dtype == td.bf16 else bool)
    return np.dtype(f"{dtype.name[0]}{int(dtype.name[1:]) // 8}")


def convert(values, dtype):
    """What a cast gives: floats round once to even, and stop at an integer's limits."""
    values, target = np.asarray(values), numpy_type(dtype)
    if dtype == td.bf16:
        exponent = np.maximum(np.frexp(values.astype(float))[1] - 8, -133)
        values = np.ldexp(np.rint(np.ldexp(values.astype(np.longdouble), -exponent)), exponent)
    elif dtype in INTEGERS and values.dtype.kind == "f":
        values = np.clip(
            np.nan_to_num(values.astype(np.longdouble)), np.iinfo(target).min, np.iinfo(target).max
        )
    return np.asarray(values).astype(target)


@dataclass
class Array:
    values: np.ndarray  # a stride of 0 marks an axis that the tensor will broadcast too
    dtype: td.DType

    @property
    def shape(self):
        return self.values.shape


class Constant(Array):
    """An operand that keeps its own dtype and gets no gradient, such as indices."""


def kind(dtype):
    return 2 if dtype in FLOATS else int(dtype != td.bool)


def promote(*operands):
    """PyTorch's rule, for Arrays and numbers. tests/parity compares the library's with PyTorch itself."""

    def common(dtypes):
        dtypes = {dtype for dtype in dtypes if kind(dtype) == max(map(kind, dtypes))}
        if len(dtypes) <= 1:
            return dtypes.pop() if dtypes else td.bool
        held = np.result_type(*map(numpy_type, dtypes))
        if dtypes <= set(INTEGERS) and held.kind == "f":
            return td.i64
        return next(dtype for dtype in DTYPES if numpy_type(dtype) == held)

    arrays = [x for x in operands if isinstance(x, Array)]
    by_standing = (
        common([x.dtype for x in arrays if x.shape]),
        common([x.dtype for x in arrays if not x.shape]),
        common([td.f32 if isinstance(x, float) else td.i64 for x in operands if not isinstance(x, Array)]),
    )
    return max(by_standing, key=kind)


class Draw:
    def __init__(self, data, for_gradients):
        self.data, self.for_gradients = data, for_gradients
        self.rng = np.random.default_rng(self.integer(0, 2**32))

    def integer(self, low, high):
        return self.data.draw(st.integers(low, high))

    def choice(self, options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.data.draw(st.booleans())

    def size(self, least=0):
        """Mostly small, and at times past a vector, a tile or a block."""
        return max(int(least), self.choice([2, 3, 1, 4, 5, 2, 3, 1, 0, 7, 16, 17, 33, 64, 100, 300]))

    def shape(self, least_rank=0, least_size=0, most_rank=4):
        sizes = [self.size(least_size) for _ in range(self.integer(least_rank, most_rank))]
        while math.prod(max(size, 1) for size in sizes) > 100_000:
            sizes[sizes.index(max(sizes))] //= 4
        return tuple(sizes)

    def broadcasting_to(self, shape):
        if self.flag():
            return shape
        return tuple(size if self.flag() else 1 for size in shape[self.integer(0, len(shape)) :])

    def axis(self, shape):
        return self.integer(-len(shape), len(shape) - 1)

    def axes(self, shape):
        """Some of the axes in any order, or None for all."""
        axes = [int(axis) - len(shape) * self.flag() for axis in self.rng.permutation(len(shape))]
        return tuple(axes[: self.integer(0, len(shape))]) or None

    def dtype(self, among=DTYPES):
        return self.choice([dtype for dtype in among if dtype in FLOATS or not self.for_gradients] or among)

    def array(self, shape, dtype=None, extreme=False):
        """With `extreme`, some values are infinite, NaN or at the dtype's limits."""
        dtype = self.dtype() if dtype is None else dtype
        stored = [min(size, 1) if self.rng.random() < 0.1 else size for size in shape]
        values = self.rng.normal(0, 2, stored)
        if self.for_gradients:  # exact in every float dtype, so that ties stay ties
            values = np.rint(np.clip(values, -4, 4) * 16) / 16
        values = np.where(self.rng.random(stored) < self.rng.choice([0, 0.3]), np.rint(values), values)
        if dtype not in FLOATS:
            values = np.abs(values) * 2 if dtype.name[0] == "u" else np.rint(values)
        values = convert(values, dtype)
        if extreme and not self.for_gradients:
            chosen = self.rng.random(stored) < self.rng.choice([0, 0.02, 0.4])
            values = np.where(chosen, self.rng.choice(extremes(dtype), stored), values)
        return Array(np.broadcast_to(values, shape), dtype)

    def indices(self, shape, low, high):
        dtype = self.choice(INTEGERS)
        limits = np.iinfo(numpy_type(dtype))
        values = self.rng.integers(max(low, limits.min), max(min(high, limits.max), 1), shape)
        return Constant(convert(values, dtype), dtype)

    def memory(self, count, dtype):
        """A flat tensor with room for any view of `count` elements."""
        return td.full(4 * count + 8, 1, dtype)

    def view(self, memory, shape):
        """Some view of `memory` with that shape: contiguous, or offset, permuted, stepped and reversed."""
        rank, start = len(shape), int(self.rng.integers(3))
        order = self.rng.permutation(rank) if self.rng.random() < 0.5 else np.arange(rank)
        steps = [1] * rank
        for axis in self.rng.integers(rank, size=self.rng.integers(3)) if rank else ():
            steps[axis] = int(self.rng.choice([-1, 2, -2]))
        whole = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        x = td.reshape(memory[start : start + math.prod(whole)], whole)
        return td.permute(x[tuple(slice(None, None, step) for step in steps)], np.argsort(order))

    def tensor(self, array, room=0):
        """Some view with these values. Its parent has room for another of `room` elements."""
        stored = array.values[(*(slice(None if stride else 1) for stride in array.values.strides), ...)]
        x = self.view(self.memory(max(stored.size, room), array.dtype), stored.shape)
        x[...] = stored
        return td.expand(x, array.shape)

    def out(self, shape, dtype, operands=()):
        """Where a result may go: apart from the operands, onto one, or anywhere over one's memory."""
        place = self.choice(["apart", "over", "onto"]) if operands else "apart"
        if place != "apart":
            x = self.choice(operands)
            repeats = any(stride == 0 and size > 1 for stride, size in zip(x.strides, x.shape, strict=True))
            if place == "onto" and (x.shape, x.dtype) == (shape, dtype) and not repeats:
                return x
            if x.dtype == dtype:
                return self.view(x.parent, shape)
            if td.bf16 not in (x.dtype, dtype) and numpy_type(x.dtype).itemsize >= numpy_type(dtype).itemsize:
                return self.view(td.from_dlpack(x.parent.numpy().view(numpy_type(dtype))), shape)
        return self.view(self.memory(math.prod(shape), dtype), shape)


def extremes(dtype):
    if dtype in FLOATS:
        limits = np.finfo(numpy_type(dtype))
        return convert(
            [np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -2.5, 30, -30, limits.max / 2, -limits.tiny], dtype
        )
    if dtype == td.bool:
        return np.array([False, True])
    limits = np.iinfo(numpy_type(dtype))
    return np.array([limits.min, limits.max, limits.max // 3, limits.bits, limits.bits - 1, 0], limits.dtype)


def examples(count, for_gradients=False):
    """Runs a test with `draw` on `count` seeded examples. TREADLE_EXAMPLES multiplies that."""
    options = settings(
        max_examples=count * int(os.environ.get("TREADLE_EXAMPLES", 1)),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(draw=st.builds(Draw, st.data(), st.just(for_gradients)))(test))


def assert_equal(x, expected, dtype, relative=0.0, absolute=0.0):
    expected = np.asarray(expected)
    assert (x.shape, x.dtype) == (expected.shape, dtype)
    if dtype in FLOATS and (relative or absolute):
        actual, expected = x.numpy().astype(float), convert(expected, dtype).astype(float)
        np.testing.assert_allclose(actual, expected, rtol=relative, atol=absolute)
    else:
        np.testing.assert_array_equal(x.numpy(), convert(expected, dtype))


def assert_writes(call, out, result):
    """`call(out=out)` returns `out` with the result in it, and changes nothing else in its storage."""
    memory, saved = out.parent, td.copy(out)
    before = memory.numpy().tobytes()
    assert call(out=out) is out
    # Another layout may sum in another order.
    assert_equal(out, result.numpy(), result.dtype, 2 * EPSILON.get(result.dtype, 0))
    if out.dtype != td.bool:  # over another dtype's memory, it held bytes that are no bools
        out[...] = saved
        assert memory.numpy().tobytes() == before
