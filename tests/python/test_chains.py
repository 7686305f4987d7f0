"""Chains of ops on permuted views, whose results keep their layout: at once, in a plan, and backward.

The values are small whole numbers, so every order of summing gives the same bits.
"""

import numpy as np
from arrays import Array, assert_equal, examples

import treadle as td


def whole_numbers(draw, shape):
    return draw.rng.integers(-2, 3, shape).astype(np.float32)


def draw_step(draw, x):
    """A function of a library and a value, and maybe the values of a second operand."""
    order, axis = tuple(map(int, draw.rng.permutation(x.ndim))), draw.axis(x.shape)
    index = (*[slice(None)] * (axis % x.ndim), slice(None, None, draw.choice([-1, 2])))
    rows = draw.rng.integers(x.shape[axis], size=x.shape[axis])
    widths = tuple((draw.integer(0, 1), draw.integer(0, 1)) for _ in x.shape)
    steps = [
        (lambda lib, x, _: lib.transpose(x, order) if lib is np else td.permute(x, order), None),
        (lambda lib, x, _: -x, None),
        (lambda lib, x, _: lib.clip(x * 2, -3, 3), None),
        (lambda lib, x, _: x if lib is np else td.cast(td.cast(x, td.f64), td.f32), None),
        (lambda lib, x, y: x + y, draw.broadcasting_to(x.shape)),
        (lambda lib, x, y: lib.where(x > y, y, x * y), x.shape),
        (lambda lib, x, _: abs(x) - x, None),
        (lambda lib, x, _: x[index], None),
        (lambda lib, x, _: lib.reshape(x, x.shape[::-1]), None),
        (lambda lib, x, _: x - lib.reshape(lib.sum(x, axis), kept(x, axis)), None),
        (lambda lib, x, _: lib.concatenate([x, x + 1], axis), None),
        (lambda lib, x, _: lib.pad(x, widths), None),
        (lambda lib, x, _: lib.take(x, rows, axis), None),
        (lambda lib, x, y: x @ y, (x.shape[-1], 3)),
    ]
    function, shape = draw.choice([steps[0], *steps])
    return function, np.float32(0) if shape is None else whole_numbers(draw, shape)


def kept(x, axis):
    return tuple(1 if i == axis % x.ndim else size for i, size in enumerate(x.shape))


def draw_chain(draw):
    """The steps, the first value and each step's operand, and the last value."""
    shape = tuple(draw.choice([2, 3, 1, 5, 17]) for _ in range(draw.integer(2, 4)))
    functions, operands = [], [x := whole_numbers(draw, shape)]
    while len(functions) < 7 and x.size < 50_000 and abs(x).max() < 1000:
        function, y = draw_step(draw, x)
        x = function(np, x, y)
        functions.append(function)
        operands.append(np.asarray(y))
    return functions, operands, x


def run(functions, tensors, after_each=lambda x: x):
    x = tensors[0]
    for function, y in zip(functions, tensors[1:], strict=True):
        x = after_each(function(td, x, y))
    return x


@examples(150)
def test_a_chain_gives_numpys_values_at_once_and_in_a_plan(draw):
    functions, operands, expected = draw_chain(draw)
    tensors = [draw.tensor(Array(values, td.f32)) for values in operands]
    result = run(functions, tensors)
    assert_equal(result, expected, td.f32)
    assert_equal(td.tensor(np.from_dlpack(result)), expected, td.f32)
    parameters = {f"x{i}": x for i, x in enumerate(tensors)}
    graph = td.Graph(lambda **given: {"y": run(functions, list(given.values()))}, {}, parameters)
    assert_equal(graph()["y"], expected, td.f32)


@examples(80)
def test_a_chain_has_the_gradients_of_one_whose_every_value_is_contiguous(draw):
    functions, operands, expected = draw_chain(draw)
    views = [draw.tensor(Array(values, td.f32)).track() for values in operands]
    copies = [td.tensor(values).track() for values in operands]
    dy = Array(whole_numbers(draw, expected.shape), td.f32)
    run(functions, views).backward(draw.tensor(dy))
    run(functions, copies, td.copy).backward(dy.values)
    for view, copy in zip(views, copies, strict=True):
        assert (view.grad is None) == (copy.grad is None)
        if copy.grad is not None:
            assert_equal(view.grad, copy.grad.numpy(), td.f32, relative=1e-5)
