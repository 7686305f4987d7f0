"""New tensors, plain and random, against NumPy."""

from functools import partial

import numpy as np
import pytest
from arrays import EPSILON, FLOATS, assert_equal, assert_writes, examples

import treadle as td


@examples(40)
def test_filled_tensors(draw):
    shape, dtype, value = draw.shape(), draw.dtype(), draw.choice([0, 1, -2.5, 300, np.inf])
    assert_equal(td.zeros(shape, dtype), np.zeros(shape), dtype)
    assert_equal(td.ones(shape, dtype), np.ones(shape), dtype)
    assert_equal(full := td.full(shape, value, dtype), np.full(shape, value, float), dtype)
    assert_writes(partial(td.fill, value=value), draw.out(shape, dtype), full)
    assert (td.empty(shape, dtype).shape, td.empty(shape, dtype).dtype) == (shape, dtype)


@examples(60)
def test_sequences(draw):
    start, stop, dtype = draw.integer(-40, 40) / 4, draw.integer(-400, 400) / 4, draw.dtype()
    step = draw.choice([1, 0.25, 3, -1, -0.5])
    expected = np.arange(start, stop, step).astype(int if start % 1 == step % 1 == 0 else float)
    assert_equal(x := td.arange(start, stop, step, dtype), expected, dtype)
    assert_writes(partial(td.arange, start, stop, step), draw.out(x.shape, dtype), x)

    count, dtype = draw.size(), draw.dtype(FLOATS)
    x = td.linspace(start, stop, count, dtype)
    assert_equal(x, np.linspace(start, stop, count), dtype, EPSILON[dtype], 1e-13)
    assert_writes(partial(td.linspace, start, stop, count), draw.out(x.shape, dtype), x)


@examples(40)
def test_diagonals(draw):
    rows, columns, dtype = draw.size(), draw.size(), draw.dtype()
    assert_equal(td.eye(rows, columns, dtype), np.eye(rows, columns), dtype)
    seen = np.tri(rows, columns, columns - rows)
    expected = np.where(seen, 0, -np.inf) if dtype in FLOATS else seen
    assert_equal(td.causal_mask(rows, columns, dtype), expected, dtype)


@pytest.mark.parametrize(
    ("window", "reference"),
    [(td.blackman_window, np.blackman), (td.hann_window, np.hanning), (td.hamming_window, np.hamming)],
)
@examples(20)
def test_windows(window, reference, draw):
    size, dtype, symmetric = draw.size(), draw.dtype(FLOATS), draw.flag()
    call = partial(window, size, dtype, symmetric=symmetric)
    expected = reference(size) if symmetric or size == 1 else reference(size + 1)[:-1]
    assert_equal(call(), expected, dtype, EPSILON[dtype], 1e-15)
    assert_writes(call, draw.out((size,), dtype), call())


def test_hammings_window_with_an_alpha_of_a_half_is_hanns():
    assert td.hamming_window(9, symmetric=True, alpha=0.5).tolist() == pytest.approx(np.hanning(9), abs=1e-7)


@pytest.mark.parametrize("name", ["normal", "uniform", "integers", "permutation", "sample_rows", "dropout"])
@examples(30)
def test_a_draw_depends_on_its_seed_and_not_on_layouts(name, draw):
    seed, shape, dtype = (
        draw.integer(0, 2**64 - 1),
        draw.shape(1, least_size=name == "sample_rows"),
        draw.dtype(FLOATS),
    )
    array = draw.array(shape, dtype)

    def call(x, **out):
        arguments, options = {
            "normal": ([shape, 1, 3, dtype], {}),
            "uniform": ([shape, -1, 3, dtype], {}),
            "integers": ([shape], {"low": -5, "high": 9}),
            "permutation": ([shape[0]], {}),
            "sample_rows": ([x, shape[0]], {}),
            "dropout": ([x, 0.25], {}),
        }[name]
        return getattr(td.Generator(seed), name)(*arguments, **options, **out)

    result = call(td.tensor(array.values, dtype))
    x = draw.tensor(array, room=result.size)
    assert_equal(call(x), result.numpy(), result.dtype)
    assert_writes(partial(call, x), draw.out(result.shape, result.dtype, [x]), result)


def test_draws_follow_their_distributions():
    random, count = td.Generator(1), 100_000
    normal, uniform = random.normal(count, 1, 3).numpy(), random.uniform(count, -1, 3).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((1, 3), abs=0.04)
    assert np.quantile(uniform, [0, 0.25, 0.5, 1]) == pytest.approx([-1, 0, 1, 3], abs=0.03)
    assert np.bincount(random.integers(count, high=4)) / count == pytest.approx([0.25] * 4, abs=0.01)
    assert sorted(random.permutation(50).tolist()) == list(range(50))
    assert sorted(random.sample_rows(td.arange(50), 50).tolist()) == list(range(50))
    values, counts = np.unique(random.dropout(td.full(count, 3), 0.25), return_counts=True)
    assert values.tolist() == [0, 4]
    assert counts / count == pytest.approx([0.25, 0.75], abs=0.01)


def test_a_generators_state_restores_it():
    random = td.Generator(7)
    saved, first = td.copy(random.state), random.normal(5).tolist()
    assert random.normal(5).tolist() != first
    random.state[...] = saved
    assert random.normal(5).tolist() == first
