"""Every op's gradients against PyTorch's in f64, on any shapes, dtypes and views. And dtype promotion."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from arrays import DTYPES, EPSILON, FLOATS, Array, Constant, examples, numpy_type
from calls import CALLS, Call, along, element_operands, elements, function_of, listed, visible_keys

import treadle as td

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
torch.set_num_threads(1)

# Where the name is not PyTorch's.
ELEMENTS = {
    "truncate_divide": partial(torch.div, rounding_mode="trunc"),
    "floor_divide": partial(torch.div, rounding_mode="floor"),
    "power": torch.pow,
    "equal": torch.eq,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "leaky_relu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "softplus": F.softplus,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "swiglu": lambda gate, up: F.silu(gate) * up,
}


def element(name):
    return ELEMENTS.get(name) or getattr(torch, name)


def rearranged(function):
    """For what PyTorch has only in part: NumPy says where each element comes from, or -1 for nowhere."""

    def reference(x, *arguments):
        places = np.array(function(np.arange(x.numel()).reshape(x.shape), *arguments))
        return torch.cat([x.flatten(), x.new_zeros(1)])[torch.from_numpy(places)]

    return reference


def pad_places(places, widths, mode, value):
    return np.pad(places + 1, widths, mode) - 1 if widths else places


def reduction(function):
    """PyTorch's product takes one axis, so the reduced ones are joined."""

    def reference(x, axes, keep_dims, **options):
        axes = [axis % x.ndim for axis in axes or range(x.ndim)]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        joined = x.permute(kept + axes).reshape(
            *(x.shape[a] for a in kept), math.prod(x.shape[a] for a in axes)
        )
        y = function(joined, -1, **options)
        return (
            y.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keep_dims else y
        )

    return reference


def write(x, index, source, adds):
    places = np.arange(x.numel()).reshape(x.shape)[index]
    source, places = source.expand(places.shape).flatten(), places.flatten()
    if adds:
        return x.flatten().index_add(0, torch.from_numpy(places), source).reshape(x.shape)
    # Of repeated indices only the last counts. PyTorch would give each a gradient.
    origins = np.arange(x.numel())
    origins.put(places, x.numel() + np.arange(places.size))
    return torch.cat([x.flatten(), source])[torch.from_numpy(origins)].reshape(x.shape)


def sort(x, axis, descending):
    return x.sort(dim=axis, descending=descending, stable=True).values


def rotary(x, cosine, sine, interleaved, start):
    end = start + 2 * cosine.shape[1]
    axis = -1 if interleaved else -2
    pairs = x[..., start:end].unflatten(-1, (cosine.shape[1], 2) if interleaved else (2, cosine.shape[1]))
    turned = torch.complex(*pairs.unbind(axis)) * torch.complex(cosine, sine)[:, None]
    return torch.cat(
        [x[..., :start], torch.stack([turned.real, turned.imag], axis).flatten(-2), x[..., end:]], -1
    )


def attention(q, k, v, causal, scale, window, bounds=None):
    seen = torch.from_numpy(visible_keys(len(q), len(k), causal, window, bounds))
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True).transpose(0, 1)


def linear_cross_entropy(x, weight, targets, token_weights=None):
    losses = F.cross_entropy(x @ weight.T, targets, ignore_index=-1, reduction="none")
    return losses.mean() if token_weights is None else losses @ token_weights


def cross_entropy(logits, target):
    rows = logits.reshape(-1, logits.shape[-1])
    if target.is_floating_point():
        return F.cross_entropy(rows, target.reshape(rows.shape))
    return F.cross_entropy(rows, target.flatten(), ignore_index=-1, reduction="sum") / (
        target >= 0
    ).sum().clamp(1)


OPS = {
    **dict.fromkeys(["copy", "contiguous", "materialize", "cast"], lambda x, *_, **__: x.clone()),
    **{
        name: getattr(torch, name)
        for name in ("narrow", "split", "transpose", "permute", "unsqueeze", "reshape")
    },
    **{name: getattr(torch, name) for name in ("cumsum", "softmax", "log_softmax", "concatenate", "stack")},
    "sliding_windows": torch.Tensor.unfold,
    "expand": torch.broadcast_to,
    "flip": lambda x, axes: x.flip(axes or tuple(range(x.ndim))),
    "squeeze": lambda x, axes: x.squeeze(axes) if axes else x.squeeze(),
    "slice_by": rearranged(lambda places, index: places[index]),
    "pad": rearranged(pad_places),
    "sum": reduction(torch.sum),
    "absolute_sum": reduction(lambda x, axis: x.abs().sum(axis)),
    "product": reduction(torch.prod),
    "mean": reduction(torch.mean),
    "variance": reduction(torch.var),
    "max": reduction(torch.amax),
    "min": reduction(torch.amin),
    "sum_to": torch.Tensor.sum_to_size,
    "sort": sort,
    "top_k": lambda x, k, axis, descending: sort(x, axis, descending).narrow(axis, 0, k),
    "take": lambda x, indices, axis: x[along(axis, x, indices)],
    "gather": lambda x, indices, axis: x.gather(axis, indices % max(x.shape[axis], 1)),
    "put": lambda x, axis, indices, source: write(x, along(axis, x, indices.numpy()), source, False),
    "index_add": lambda x, axis, indices, source: write(x, along(axis, x, indices.numpy()), source, True),
    "scatter": lambda x, axis, indices, source: write(x, elements(indices.numpy(), axis), source, False),
    "scatter_add": lambda x, axis, indices, source: write(x, elements(indices.numpy(), axis), source, True),
    "matmul": torch.matmul,
    "matmul_with": torch.matmul,
    "linear": F.linear,
    "embedding": lambda table, ids: F.embedding(ids, table),
    "rms_norm": lambda x, weight, epsilon: F.rms_norm(x, weight.shape, weight, epsilon),
    "layer_norm": lambda x, weight, bias=None, *, epsilon: F.layer_norm(
        x, weight.shape, weight, bias, epsilon
    ),
    "rotary": rotary,
    "attention": attention,
    "linear_cross_entropy": linear_cross_entropy,
    "mean_squared_error": F.mse_loss,
    "cross_entropy": cross_entropy,
}


def check_gradients(draw, call, function, reference):
    ours, theirs = [], []

    def differentiable(array):
        return array.dtype in FLOATS and not isinstance(array, Constant)

    def for_treadle(array):
        x = draw.tensor(array)
        if differentiable(array):
            ours.append(x.track())
        return x

    def for_pytorch(array):
        values = (
            array.values
            if array.dtype == td.bool
            else array.values.astype(float if array.dtype in FLOATS else int)
        )
        x = torch.tensor(values, requires_grad=differentiable(array))
        if differentiable(array):
            theirs.append(x)
        return x

    def run(function, change):
        arguments, options = call.map(change)
        return listed(function(*arguments, **options))

    results, expected = run(function, for_treadle), run(reference, for_pytorch)
    chosen = draw.integer(0, len(expected) - 1)
    y, y_expected = results[chosen], expected[chosen]
    assert y.shape == y_expected.shape
    assert y.is_tracked == bool(ours)
    if not ours:
        return
    dy = draw.array(y.shape, y.dtype)
    y.backward(draw.tensor(dy))
    wanted = torch.autograd.grad(
        y_expected, theirs, torch.tensor(dy.values.astype(float)), materialize_grads=True
    )

    coarsest = max(EPSILON[x.dtype] for x in (y, *ours))
    for x, gradient in zip(ours, map(torch.Tensor.numpy, wanted), strict=True):
        # An operand that has no effect may be left without a gradient.
        actual = np.zeros(x.shape) if x.grad is None else x.grad.numpy().astype(float)
        assert x.grad is None or (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)
        # Outside a function's domain nothing is defined, and near a pole f16 overflows.
        defined = np.abs(gradient) < 1e4
        scale = np.abs(gradient).max(initial=4, where=defined) * math.sqrt(max(y.size / max(x.size, 1), 1))
        tolerance = scale * coarsest * (4 if coarsest > EPSILON[td.f32] else 100)
        np.testing.assert_allclose(actual[defined], gradient[defined], rtol=0, atol=tolerance)


def clip(x, low, high):
    """At a limit, x takes the whole gradient. PyTorch's versions differ there."""
    return torch.where((x > high) | (high < low), high, torch.where(x < low, low, x))


def has_gradient(name):
    operands = [td.ones(1)] * td.element_functions()[name]
    return name == "where" or (
        "bit" not in name and "shift" not in name and getattr(td, name)(*operands).dtype != td.bool
    )


@pytest.mark.parametrize("name", list(filter(has_gradient, td.element_functions())))
@examples(30, for_gradients=True)
def test_element_gradients(name, draw):
    def reference(*operands):
        tensors = [x if torch.is_tensor(x) else torch.tensor(x, dtype=float) for x in operands]
        return (clip if name == "clip" else element(name))(*torch.broadcast_tensors(*tensors))

    operands = element_operands(draw, name)
    if name == "power" and isinstance(operands[1], Array):  # so that no term of a sum overflows in f16
        operands[1].values = operands[1].values.clip(-2, 2)
    check_gradients(draw, Call(None, operands), getattr(td, name), reference)


@pytest.mark.parametrize(
    "name", [name for name in CALLS if name not in ("argmax", "argmin", "argsort", "any", "all")]
)
@examples(50, for_gradients=True)
def test_gradients(name, draw):
    check_gradients(draw, CALLS[name](draw, name), function_of(name), OPS[name])


@examples(30, for_gradients=True)
def test_gradients_follow_random_draws(draw):
    call, seed = Call(None, [draw.array(shape := draw.shape(1, least_size=1))]), draw.integer(0, 100)
    kept = torch.tensor(td.Generator(seed).dropout(td.ones(shape), 0.5).numpy() != 0)
    check_gradients(draw, call, lambda x: td.Generator(seed).dropout(x, 0.5), lambda x: x * kept * 2)

    def sample(x):
        return td.Generator(seed).sample_rows(x, 5, with_replacement=True)

    rows = sample(td.arange(shape[0], dtype=td.i64)).tolist()
    check_gradients(draw, call, sample, lambda x: x[rows])


def torch_type(dtype):
    return torch.bfloat16 if dtype == td.bf16 else getattr(torch, numpy_type(dtype).name)


# PyTorch promotes no unsigned dtype but u8.
PROMOTING = [dtype for dtype in DTYPES if dtype not in (td.u16, td.u32, td.u64)]


# PyTorch lacks the first two, and its square of bools is a power, which gives i64.
@pytest.mark.parametrize("name", sorted(td.element_functions().keys() - {"leaky_relu", "swiglu", "square"}))
def test_result_dtypes_are_pytorchs(name):
    """For tensors with axes and without, wherever both libraries take the dtypes."""
    count, compared = min(td.element_functions()[name], 2), 0
    for dtypes, shape in itertools.product(itertools.product(PROMOTING, repeat=count), [(2,), ()]):
        operands = [
            torch.ones(each, dtype=torch_type(d)) for d, each in zip(dtypes, [shape, (2,)], strict=False)
        ]
        operands = {"where": [torch.tensor(True), *operands], "clip": [*operands, operands[-1]]}.get(
            name, operands
        )
        try:
            expected = element(name)(*operands).dtype
            actual = getattr(td, name)(*map(td.from_dlpack, operands)).dtype
        except (RuntimeError, ValueError):
            continue
        assert torch_type(actual) == expected, (dtypes, shape)
        compared += 1
    assert compared >= 8


@pytest.mark.parametrize("dtype", PROMOTING)
def test_numbers_promote_as_in_pytorch(dtype):
    for shape, number in itertools.product([(2,), ()], [True, 2, 2.5]):
        expected = torch.ones(shape, dtype=torch_type(dtype)) * number
        assert torch_type((td.ones(shape, dtype) * number).dtype) == expected.dtype


@examples(60)
def test_dlpack_shares_any_view_with_pytorch_but_a_reversed_one(draw):
    array = draw.array(draw.shape(least_size=1))
    x = draw.tensor(array)
    borrowed = torch.from_dlpack(x)
    assert (borrowed.dtype, borrowed.tolist()) == (torch_type(x.dtype), array.values.tolist())
    returned = td.from_dlpack(borrowed)
    reverses = any(stride < 0 and size > 1 for stride, size in zip(x.strides, x.shape, strict=True))
    td.fill(x.parent, 0)
    assert returned.tolist() == borrowed.tolist() == (array.values if reverses else x).tolist()
