"""Every op that is no element function against NumPy, on any shapes, dtypes, views and overlaps."""

import inspect
import re
from functools import partial
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from arrays import EPSILON, FLOATS, Constant, assert_equal, assert_writes, convert, examples
from calls import CALLS, along, elements, function_of, listed, visible_keys

import treadle as td

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reduction(function):
    return lambda x, axes, keep_dims, **more: function(x, axes, keepdims=keep_dims, **more)


def position(function):
    def reference(x, axes, keep_dims):
        axes = sorted(axis % x.ndim for axis in axes or range(x.ndim))
        moved = np.moveaxis(x, axes, range(-len(axes), 0))
        found = function(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1), -1)
        return np.expand_dims(found, axes) if keep_dims else found

    return reference


def total(x, axes=None, keepdims=False):
    return np.sum(x, axes, float if x.dtype.kind == "f" else np.int64, keepdims=keepdims)


def sum_to(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    return total(x, tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def argsort(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def top_k(x, k, axis, descending):
    indices = argsort(x, axis, descending)[along(axis, x, slice(k))]
    return np.take_along_axis(x, indices, axis), indices


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x.astype(float), axis, keepdims=True)


def pad(x, widths, mode, value):
    return np.pad(x, widths, mode, **({"constant_values": value} if value else {})) if widths else x


def write(x, index, source, adds):
    x = x.copy()
    if adds:
        np.add.at(x, index, np.broadcast_to(source, x[index].shape).copy())
    else:
        places = np.arange(x.size).reshape(x.shape)[index]
        x.put(places, np.broadcast_to(source, places.shape))  # which goes in order
    return x


def normalise(x, epsilon):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + epsilon)


def rotary(x, cosine, sine, interleaved, start):
    pairs, y = cosine.shape[1], x.copy()
    first = start + np.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = (x[..., first] + 1j * x[..., second]) * (cosine + 1j * sine)[:, None]
    y[..., first], y[..., second] = turned.real, turned.imag
    return y


def attention(q, k, v, causal, scale, window, bounds=None):
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], 1).swapaxes(0, 1) for x in (k, v))
    scores = q.swapaxes(0, 1) @ k.mT * (scale or q.shape[2] ** -0.5)
    seen = visible_keys(*scores.shape[1:], causal, window, bounds)
    return (np.where(seen, np.exp(log_softmax(np.where(seen, scores, -np.inf))), 0) @ v).swapaxes(0, 1)


def losses(logits, target):
    return np.where(target < 0, 0, -np.take_along_axis(log_softmax(logits), target[..., None], -1)[..., 0])


def cross_entropy(logits, target):
    if target.dtype.kind == "f":
        return -(log_softmax(logits) * target).sum(-1).mean()
    return losses(logits, target).sum() / max((target >= 0).sum(), 1)


def linear_cross_entropy(x, weight, targets, token_weights=None):
    each = losses(x @ weight.T, targets)
    return each.mean() if token_weights is None else each @ token_weights, each


def sliding_windows(x, axis, size, step):
    return np.lib.stride_tricks.sliding_window_view(x, size, axis)[along(axis, x, slice(None, None, step))]


VIEWS = {
    "narrow": lambda x, axis, start, length: x[along(axis, x, slice(start, start + length))],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "sliding_windows": sliding_windows,
    "transpose": np.swapaxes,
    "permute": np.transpose,
    "flip": np.flip,
    "unsqueeze": np.expand_dims,
    "squeeze": np.squeeze,
    "expand": np.broadcast_to,
    "slice_by": getitem,
}
EXACT = VIEWS | {
    **dict.fromkeys(["copy", "contiguous", "materialize", "cast"], lambda x, *_, **__: x),
    "reshape": np.reshape,
    **{name: reduction(getattr(np, name)) for name in ("max", "min", "any", "all")},
    "argmax": position(np.argmax),
    "argmin": position(np.argmin),
    "sort": lambda x, axis, descending: np.take_along_axis(x, argsort(x, axis, descending), axis),
    "argsort": argsort,
    "top_k": top_k,
    "concatenate": np.concatenate,
    "stack": np.stack,
    "pad": pad,
    "take": lambda x, indices, axis: x[along(axis, x, indices)],
    "gather": lambda x, indices, axis: x[elements(indices, axis)],
    "put": lambda x, axis, indices, source: write(x, along(axis, x, indices), source, False),
    "scatter": lambda x, axis, indices, source: write(x, elements(indices, axis), source, False),
    "embedding": getitem,
}
ROUNDED = {
    "sum": reduction(total),
    "absolute_sum": reduction(lambda x, axes, keepdims: total(abs(x), axes, keepdims)),
    "product": reduction(np.prod),
    "mean": reduction(np.mean),
    "variance": reduction(np.var),
    "sum_to": sum_to,
    "cumsum": np.cumsum,
    "softmax": lambda x, axis: np.exp(log_softmax(x, axis)),
    "log_softmax": log_softmax,
    "index_add": lambda x, axis, indices, source: write(x, along(axis, x, indices), source, True),
    "scatter_add": lambda x, axis, indices, source: write(x, elements(indices, axis), source, True),
    "matmul": np.matmul,
    "matmul_with": np.matmul,
    "linear": lambda x, weight, bias=0: x @ weight.T + bias,
    "rms_norm": lambda x, weight, epsilon: normalise(x, epsilon) * weight,
    "layer_norm": lambda x, weight, bias=0, *, epsilon: (
        normalise(x - x.mean(-1, keepdims=True), epsilon) * weight + bias
    ),
    "rotary": rotary,
    "attention": attention,
    "linear_cross_entropy": linear_cross_entropy,
    "mean_squared_error": lambda prediction, target: np.mean((prediction - target) ** 2),
    "cross_entropy": cross_entropy,
}


def reference(name, call):
    def widened(x):
        if isinstance(x, Constant):
            return x.values.astype(float if x.dtype in FLOATS else int)
        values = convert(x.values, call.dtype) if call.converts else x.values
        return values.astype(float) if values.dtype.kind == "f" else values

    arguments, options = call.map(widened)
    return [np.asarray(each) for each in listed((EXACT | ROUNDED)[name](*arguments, **options))]


def tolerances(name, dtype, expected):
    """Rounding to the dtype, and that of the sums behind it, which cancellation leaves in small results."""
    if name in EXACT or dtype not in FLOATS:
        return 0, 0
    scale = np.abs(expected).max(initial=10, where=np.isfinite(expected))
    summing = 50 * EPSILON[td.f64 if dtype == td.f64 else td.f32]
    before_the_bias = EPSILON[dtype] if name == "linear" else 0
    return 2 * EPSILON[dtype], scale * (summing + before_the_bias)


@pytest.mark.parametrize("name", CALLS)
@examples(80)
def test_values(name, draw):
    call, tensors = CALLS[name](draw, name), []
    expected = reference(name, call)

    def laid_out(array):
        tensors.append(draw.tensor(array, room=max(each.size for each in expected)))
        return tensors[-1]

    arguments, options = call.map(laid_out)
    before = [x.parent.numpy().tobytes() for x in tensors]
    function = partial(function_of(name), *arguments, **options)
    results = listed(function())
    for i, (result, values) in enumerate(zip(results, expected, strict=True)):
        dtype = td.i64 if (name, i) == ("top_k", 1) else call.dtype
        assert_equal(result, values, dtype, *tolerances(name, dtype, values))
        if name in VIEWS and result.size and dtype != td.bf16:
            assert np.may_share_memory(result.numpy(), tensors[0].numpy())
    assert [x.parent.numpy().tobytes() for x in tensors] == before

    if "out" not in inspect.signature(function).parameters:
        return
    results = [td.copy(result) for result in results]
    if len(results) == 1:
        assert_writes(function, draw.out(results[0].shape, call.dtype, tensors), results[0])
        return
    overlapping = draw.integer(0, len(results) - 1)
    outs = [draw.out(x.shape, x.dtype, tensors if i == overlapping else ()) for i, x in enumerate(results)]
    for out, result in zip(function(out=outs), results, strict=True):
        assert_equal(out, result.numpy(), result.dtype)


@examples(40)
def test_an_encoded_weight_acts_as_the_plain_one(draw):
    inputs, outputs = draw.size(1), draw.size(1)
    weight, x = draw.array((outputs, inputs), td.f32), draw.tensor(draw.array((draw.size(), inputs), td.f32))
    encoded, ids = td.encode(draw.tensor(weight)), draw.indices((3,), 0, outputs)
    assert_equal(td.decode(encoded), weight.values, td.f32)
    assert_equal(td.embedding(encoded, draw.tensor(ids)), weight.values[ids.values], td.f32)
    assert_equal(td.linear(x, encoded), td.linear(x, weight.values).numpy(), td.f32)


@examples(20)
def test_attention_reads_a_cache_through_its_page_table(draw):
    q, k, v = (draw.array((count, 2, 8), td.f32) for count in (5, 6 * 64, 6 * 64))
    pages, sequences = draw.rng.permutation(6).reshape(2, 3), draw.rng.integers(2, size=5)
    bounds = np.sort(draw.rng.integers(3 * 64 + 1, size=(5, 2)))
    y = td.attention(*map(draw.tensor, (q, k, v)), bounds=bounds, pages=pages, sequences=sequences)
    for t, sequence in enumerate(sequences):
        rows = (pages[sequence, :, None] * 64 + np.arange(64)).ravel()[slice(*bounds[t])]
        expected = attention(q.values[[t]], k.values[rows], v.values[rows], False, None, None)
        assert_equal(y[t], expected[0], td.f32, absolute=1e-4)


@examples(60)
def test_an_index_reads_and_writes_what_it_does_in_numpy(draw):
    array, index = CALLS["slice_by"](draw, "slice_by").arguments
    if array.values.size and array.shape and draw.flag():
        axis = draw.axis(array.shape)
        rows = draw.rng.permutation(array.shape[axis])[:3]
        index = (*[None] * draw.flag(), *along(axis, array.values, draw.choice([rows, rows.tolist()])))
    x, expected = td.tensor(array.values, array.dtype), array.values.copy()
    assert_equal(x[index], expected[index], array.dtype)
    source = draw.array(draw.broadcasting_to(expected[index].shape), array.dtype)
    x[index], expected[index] = draw.tensor(source), source.values
    assert_equal(x, expected, array.dtype)


@examples(40)
def test_a_view_knows_where_its_elements_lie(draw):
    x = draw.view(parent := td.arange(400_008, dtype=td.i32), draw.shape(least_size=1))
    index = tuple(draw.integer(0, size - 1) for size in x.shape)
    assert parent[td.parent_index(x, index)].item() == x[index].item()
    assert x.is_contiguous == x.numpy().flags.c_contiguous == (td.analyze_contiguity(x).run == x.size)
    assert td.materialize_cost(x) == x.numpy().nbytes


def test_no_op_of_the_headers_lacks_a_test():
    # test_builders.py has those of create.h and random.h.
    elsewhere = {"encode", "decode", "parent", "element"}
    headers = ["element", "view", "reduce", "sort", "index", "product", "transformer", "loss"]
    text = "".join((Path(__file__).parents[2] / f"include/treadle/{name}.h").read_text() for name in headers)
    declared = set(
        re.findall(r"^(?:td_tensor \*|td_ranked |void (?=td_split))td_(\w+)\(", text, re.MULTILINE)
    )
    assert {name.removesuffix("_into") for name in declared} == set(CALLS) | elsewhere
    with_out = {name for name in CALLS if "out" in inspect.signature(function_of(name)).parameters}
    assert with_out == {name for name in CALLS if f"{name}_into" in declared}


@pytest.mark.parametrize("axes", [None, 0, 1])
@pytest.mark.parametrize("dtype", [td.f32, td.bf16])
def test_long_sums_keep_their_dtypes_whole_range(dtype, axes):
    for value in (2.0**127, 2.0**-133):
        assert set(td.mean(td.full((603, 601), value, dtype), axes).numpy().flat) == {value}


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_is_as_accurate_as_numpys_pairwise_one(axis):
    x = np.random.default_rng(0).standard_normal((1001, 1001), np.float32)
    lines = np.ascontiguousarray(np.moveaxis(x, axis, 1))
    exact = lines.sum(1, float)
    assert np.std(td.sum(x, axis).numpy() - exact) < np.std(lines.sum(1) - exact)


@pytest.mark.parametrize("length", [65_536, 70_001])
def test_a_long_dot_product_and_its_gradient(length):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 2 * length)).astype(np.float32)
    x = td.tensor(a[:length]).track()
    y = x @ td.tensor(b)[::-2]
    y.backward()
    assert_equal(y, a[:length] @ b[::-2], td.f32)
    assert_equal(x.grad, b[::-2], td.f32)
