"""Random valid calls of each op. NumPy checks their values, and in tests/parity PyTorch their gradients."""

import math
from dataclasses import dataclass, field
from operator import getitem

import numpy as np
from arrays import DTYPES, FLOATS, INTEGERS, Array, Constant, promote

import treadle as td


@dataclass
class Call:
    dtype: td.DType  # of the result
    arguments: list
    options: dict = field(default_factory=dict)
    converts: bool = False  # whether the operands are first cast to that dtype

    def map(self, change):
        """The arguments and options, with each Array changed."""

        def visit(x):
            if isinstance(x, list):
                return [visit(each) for each in x]
            return change(x) if isinstance(x, Array) else x

        return visit(self.arguments), {name: visit(x) for name, x in self.options.items()}


CALLS = {}


def calls(*names):
    return lambda function: CALLS.update(dict.fromkeys(names, function))


def function_of(name):
    return getitem if name == "slice_by" else getattr(td, name)


def as_float(dtype):
    return dtype if dtype in FLOATS else td.f32


def as_sum(dtype):
    return dtype if dtype in FLOATS else td.i64


def with_size(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(axis, x, *index):
    return (*[slice(None)] * (axis % x.ndim), *index)


def elements(indices, axis):
    index = list(np.indices(indices.shape))
    index[axis] = indices
    return tuple(index)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def element_operands(draw, name):
    """Arrays that broadcast, of any dtypes, and at times a Python number."""
    shape, arity, dtype = draw.shape(), td.element_functions()[name], draw.dtype()
    operands = [
        draw.array(draw.broadcasting_to(shape), dtype if draw.flag() else draw.dtype(), extreme=True)
        for _ in range(arity)
    ]
    if arity > 1 and draw.integer(0, 4) == 4:
        operands[draw.integer(0, arity - 1)] = draw.choice([2, 0, 1, 3, 0.5, -1.25])
    if name == "where":
        operands[0] = draw.array(draw.broadcasting_to(shape), td.bool)
    return operands


# Copies and views


@calls("copy", "contiguous", "materialize", "cast")
def _(draw, name):
    x = draw.array(draw.shape(), extreme=True)
    if name == "cast":
        return Call(dtype := draw.dtype(), [x, dtype], converts=True)
    return Call(x.dtype, [x], {"at_first_use": draw.flag()} if name == "materialize" else {})


@calls("narrow", "split", "sliding_windows", "transpose")
def _(draw, name):
    x = draw.array(draw.shape(1, least_size=name == "sliding_windows"))
    axis = draw.axis(x.shape)
    size = x.shape[axis]
    start, stop = sorted([draw.integer(0, size), draw.integer(0, size)])
    arguments = {
        "narrow": [axis, start, stop - start],
        "split": [(start, stop - start, size - stop), axis],
        "sliding_windows": [axis, min(max(start, 1), 9), draw.integer(1, 4)],
        "transpose": [axis, draw.axis(x.shape)],
    }
    return Call(x.dtype, [x, *arguments[name]])


@calls("permute", "flip", "unsqueeze", "squeeze")
def _(draw, name):
    x = draw.array(shape := draw.shape())
    argument = {
        "permute": tuple(int(axis) - len(shape) * draw.flag() for axis in draw.rng.permutation(len(shape))),
        "flip": draw.axes(shape),
        "unsqueeze": draw.axis((*shape, 1)),
        "squeeze": tuple(axis for axis in draw.axes(shape) or () if shape[axis] == 1) or None,
    }
    return Call(x.dtype, [x, argument[name]])


@calls("reshape")
def _(draw, name):
    factors = draw.shape(most_rank=6)

    def grouped():
        cuts = [0, *sorted(draw.integer(0, len(factors)) for _ in range(draw.integer(0, 3))), len(factors)]
        return tuple(math.prod(factors[cuts[i] : cuts[i + 1]]) for i in range(len(cuts) - 1))

    x, shape = draw.array(factors if draw.flag() else grouped()), grouped()
    if 0 not in shape and draw.flag():
        shape = with_size(shape, draw.axis(shape), -1)
    return Call(x.dtype, [x, shape])


@calls("expand")
def _(draw, name):
    shape = draw.shape()
    x = draw.array(draw.broadcasting_to(shape))
    return Call(x.dtype, [x, shape])


@calls("slice_by")
def _(draw, name):
    x, index = draw.array(draw.shape()), []
    for size in x.shape:
        start, stop = (None if draw.flag() else draw.integer(-size - 2, size + 2) for _ in range(2))
        single = size > 0 and draw.integer(0, 3) == 3
        index.append(draw.axis(range(size)) if single else slice(start, stop, draw.choice([None, -1, 2, -3])))
    start, stop = sorted([draw.integer(0, len(index)), draw.integer(0, len(index))])
    index[start:] = [..., *index[stop:]] if draw.flag() else []
    for _ in range(draw.integer(0, 2)):
        index.insert(draw.integer(0, len(index)), None)
    return Call(x.dtype, [x, tuple(index)])


# Along axes


@calls("sum", "absolute_sum", "product", "mean", "variance", "max", "min", "argmax", "argmin", "any", "all")
def _(draw, name):
    selects = name in ("max", "min", "argmax", "argmin")
    shape, dtype = draw.shape(least_size=selects), draw.dtype()
    x = draw.array(
        shape, dtype, extreme=selects or name in ("any", "all") or (name == "sum" and dtype in INTEGERS)
    )
    if name == "product" and dtype in FLOATS and x.values.size > 6:  # near 1, so that nothing overflows
        x = Array(np.sign(x.values) * np.where(abs(x.values) > 4, x.values.dtype.type(1.0625), 1), dtype)
    results = {"max": dtype, "min": dtype, "argmax": td.i64, "argmin": td.i64, "any": td.bool, "all": td.bool}
    results |= {"mean": as_float(dtype), "variance": as_float(dtype)}
    options = {"keep_dims": draw.flag()} | ({"correction": draw.integer(0, 1)} if name == "variance" else {})
    return Call(results.get(name, as_sum(dtype)), [x, draw.axes(shape)], options)


@calls("sum_to")
def _(draw, name):
    x = draw.array(draw.shape())
    return Call(as_sum(x.dtype), [x, draw.broadcasting_to(x.shape)])


@calls("cumsum", "softmax", "log_softmax")
def _(draw, name):
    x = draw.array(draw.shape(1))
    return Call(as_sum(x.dtype) if name == "cumsum" else as_float(x.dtype), [x, draw.axis(x.shape)])


@calls("sort", "argsort", "top_k")
def _(draw, name):
    x = draw.array(draw.shape(1), extreme=True)
    axis = draw.axis(x.shape)
    arguments = [x, draw.integer(0, x.shape[axis]), axis] if name == "top_k" else [x, axis]
    return Call(td.i64 if name == "argsort" else x.dtype, arguments, {"descending": draw.flag()})


# Joining and indexing


@calls("concatenate", "stack")
def _(draw, name):
    shape, dtype = draw.shape(name == "concatenate", most_rank=3), draw.dtype()
    axis = draw.axis((*shape, 1) if name == "stack" else shape)
    shapes = [
        shape if name == "stack" else with_size(shape, axis, draw.size() % 20)
        for _ in range(draw.integer(1, 4))
    ]
    parts = [draw.array(each, dtype if draw.flag() else draw.dtype(), extreme=True) for each in shapes]
    return Call(promote(*parts), [parts, axis], converts=True)


@calls("pad")
def _(draw, name):
    mode = draw.choice(["constant", "edge", "reflect", "wrap"])
    x = draw.array(draw.shape(least_size=mode != "constant", most_rank=3), extreme=True)
    widths = tuple((draw.integer(0, 6), draw.integer(0, 6)) for _ in x.shape)
    return Call(x.dtype, [x, widths, mode, draw.integer(0, 3) if mode == "constant" else 0])


@calls("take", "put", "index_add", "gather", "scatter", "scatter_add")
def _(draw, name):
    x = draw.array(draw.shape(1, most_rank=3))
    axis = draw.axis(x.shape)
    size = x.shape[axis]
    if name in ("take", "put", "index_add"):
        shape = tuple(each % 20 for each in draw.shape(most_rank=2)) if size else (0,)
        touched = with_size(x.shape, axis, *shape)
    else:
        within = [each if draw.flag() else draw.integer(0, each) for each in x.shape]
        shape = touched = with_size(within, axis, draw.size() % 40 if size else 0)
    indices = draw.indices(shape, -size, size)
    if name in ("take", "gather"):
        return Call(x.dtype, [x, indices, axis])
    source = draw.array(draw.broadcasting_to(touched), x.dtype if draw.flag() else draw.dtype())
    rounded_once = "add" in name and x.dtype in (td.f16, td.bf16)
    return Call(x.dtype, [x, axis, indices, source], converts=not rounded_once)


# Products, and the ops of transformers


@calls("matmul", "matmul_with")
def _(draw, name):
    batch = tuple(size % 5 for size in draw.shape(most_rank=2))
    rows, depth, columns, dtype = draw.size(), draw.size(), draw.size(), draw.dtype(DTYPES[:-1])
    left = (depth,) if draw.integer(0, 5) == 5 else (*draw.broadcasting_to(batch), rows, depth)
    right = (depth,) if draw.integer(0, 5) == 5 else (*draw.broadcasting_to(batch), depth, columns)
    a, b = draw.array(left, dtype), draw.array(right, dtype if draw.flag() else draw.dtype())
    return Call(promote(a, b), [a, b], converts=True)


def floats(draw, *shapes):
    return [draw.array(shape, draw.dtype(FLOATS)) for shape in shapes]


@calls("linear")
def _(draw, name):
    inputs, outputs, dtype = draw.size(), draw.size(), draw.dtype(FLOATS)
    shapes = (*(size % 20 for size in draw.shape(most_rank=2)), inputs), (outputs, inputs), (outputs,)
    return Call(dtype, [draw.array(shape, dtype) for shape in shapes[: draw.integer(2, 3)]])


@calls("embedding")
def _(draw, name):
    rows = draw.size(1)
    ids = draw.indices(tuple(size % 20 for size in draw.shape(most_rank=2)), 0, rows)
    return Call(td.f32, [*floats(draw, (rows, draw.size())), ids], converts=True)


@calls("rms_norm", "layer_norm")
def _(draw, name):
    shape = (*(size % 20 for size in draw.shape(most_rank=2)), draw.size(1))
    operands = floats(draw, shape, *[shape[-1:]] * (1 if name == "rms_norm" else draw.integer(1, 2)))
    return Call(td.f32, operands, {"epsilon": draw.choice([0.01, 0.5])})


@calls("rotary")
def _(draw, name):
    tokens, pairs, start = draw.size(), draw.size(1) % 40 or 1, draw.integer(0, 3)
    x, *angles = floats(
        draw, (tokens, draw.integer(0, 3), start + 2 * pairs + draw.integer(0, 3)), *[(tokens, pairs)] * 2
    )
    angles = [Constant(each.values, each.dtype) for each in angles]
    return Call(td.f32, [x, *angles], {"interleaved": draw.flag(), "start": start})


@calls("attention")
def _(draw, name):
    queries, keys, kv_heads, width = draw.size(), draw.size(), draw.integer(1, 2), min(draw.size(1), 64)
    heads, value_width = kv_heads * draw.integer(1, 3), min(draw.size(1), 64)
    operands = floats(draw, (queries, heads, width), (keys, kv_heads, width), (keys, kv_heads, value_width))
    options = {
        "causal": draw.flag(),
        "scale": draw.choice([None, 0.125]),
        "window": draw.choice([None, 1, 3, 70]),
    }
    if draw.flag():
        bounds = draw.indices((queries, 2), 0, keys + 1)
        options["bounds"] = Constant(np.sort(bounds.values), bounds.dtype)
    return Call(td.f32, operands, options)


def visible_keys(queries, keys, causal, window, bounds):
    """[queries, keys] of bools."""
    first, end = (
        (np.zeros(queries), np.full(queries, keys)) if bounds is None else np.asarray(bounds).astype(int).T
    )
    if causal:
        end = np.minimum(end, np.arange(queries) + keys - queries + 1)
    if window:
        first = np.maximum(first, end - window)
    return (np.arange(keys) >= first[:, None]) & (np.arange(keys) < end[:, None])


@calls("linear_cross_entropy")
def _(draw, name):
    tokens, width, vocabulary = draw.size(1), min(draw.size(1), 33), draw.size(1)
    x, weight, weights = floats(draw, (tokens, width), (vocabulary, width), (tokens,))
    options = {"token_weights": Constant(weights.values, weights.dtype)} if draw.flag() else {}
    return Call(td.f32, [x, weight, draw.indices((tokens,), -1, vocabulary)], options)


@calls("mean_squared_error", "cross_entropy")
def _(draw, name):
    shape, dtype = draw.shape(1, least_size=1, most_rank=3), draw.dtype(FLOATS)
    x, target = draw.array(shape, dtype), draw.array(shape, dtype)
    if name == "cross_entropy":
        target = draw.indices(shape[:-1], -1, shape[-1]) if draw.flag() else Array(abs(target.values), dtype)
    return Call(dtype, [x, target])
