"""Every row of the element table against NumPy, on any shapes, dtypes, views and overlaps."""

import math
import operator
from functools import partial

import numpy as np
import pytest
from arrays import EPSILON, FLOATS, INTEGERS, Array, assert_equal, assert_writes, convert, examples, promote
from calls import as_float, element_operands

import treadle as td

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def power(a, b):
    if a.dtype.kind == "f":
        return np.power(a.astype(float), b)
    return np.where(
        b >= 0, np.power(a, np.maximum(b, 0)), np.where((a == 1) | (a == -1), np.power(a, b & 1), 0)
    )


def truncate_divide(a, b):
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


# These give a float from any dtype, and are computed in f64. Each is NumPy's own where there is no formula.
FLOAT_FUNCTIONS = {
    **dict.fromkeys(
        ["divide", "sqrt", "reciprocal", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]
    ),
    **dict.fromkeys(
        f"{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")
    ),
    "arctan2": None,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": erf,
    "erfc": erfc,
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * (erfc(-x / math.sqrt(2)) / 2),
    "gelu_tanh": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "swiglu": lambda gate, up: gate * sigmoid(gate) * up,
}
OTHER_FORMULAS = {
    "power": power,
    "truncate_divide": truncate_divide,
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "sign": lambda x: x if x.dtype == bool else np.sign(x),
}
TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isnan", "isinf", "isfinite"}
NOT_ON_BOOLS = {
    "subtract",
    "negative",
    "power",
    "truncate_divide",
    "floor_divide",
    "fmod",
    "remainder",
    "relu",
}
NOT_ON_BOOLS |= {"floor", "ceil", "trunc", "round", "left_shift", "right_shift"}


def reference(name, operands):
    """The result's values and dtype, or None if the function lacks these dtypes."""
    condition = [operands[0].values] if name == "where" else []
    operands = operands[len(condition) :]
    dtype = td.bool if name.startswith("logical") else promote(*operands)
    if name in FLOAT_FUNCTIONS:
        dtype = as_float(dtype)
    on_bits = "bitwise" in name or "shift" in name
    if (dtype == td.bool and name in NOT_ON_BOOLS) or (dtype in FLOATS and on_bits):
        return None
    values = [convert(x.values if isinstance(x, Array) else x, dtype) for x in operands]
    if dtype in FLOATS:
        values = [
            x.astype(float if name in FLOAT_FUNCTIONS or dtype == td.f64 else np.float32) for x in values
        ]
    function = FLOAT_FUNCTIONS.get(name) or OTHER_FORMULAS.get(name) or getattr(np, name)
    # NumPy's power takes a shortcut on a scalar exponent, which is wrong at -infinity.
    result = function(*(np.array(x, ndmin=1) for x in np.broadcast_arrays(*condition, *values)))
    shape = np.broadcast_shapes(*(x.shape for x in (*condition, *values)))
    return result.reshape(shape), td.bool if name in TESTS else dtype


@pytest.mark.parametrize("name", td.element_functions())
@examples(40)
def test_values(name, draw):
    operands = element_operands(draw, name)
    expected = reference(name, operands)
    room = expected[0].size if expected else 0
    given = [draw.tensor(x, room) if isinstance(x, Array) else x for x in operands]
    call = partial(getattr(td, name), *given)
    if expected is None:
        with pytest.raises(ValueError, match=f"^{name}: .*it takes"):
            call()
        return

    result, dtype = call(), expected[1]
    relative = absolute = 0
    if dtype in FLOATS and (name in FLOAT_FUNCTIONS or name == "power"):
        computing = EPSILON[td.f64 if dtype == td.f64 else td.f32]
        relative = EPSILON[dtype] + 8 * computing
        absolute = 2 * computing if "gelu" in name else 2.0**-24 if dtype == td.f16 else 1e-36
    assert_equal(result, *expected, relative, absolute)
    assert td.permute(result, np.argsort(result.strides)[::-1]).is_contiguous
    tensors = [x for x in given if isinstance(x, td.Tensor)]
    assert_writes(call, draw.out(result.shape, dtype, tensors), result)


ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "pow",
    "and_",
    "or_",
    "xor",
    "lshift",
    "rshift",
    "matmul",
]


@pytest.mark.parametrize("name", [*ARITHMETIC, "truediv", "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators_mean_what_they_mean_in_numpy(name):
    function = getattr(operator, name)
    a, b = np.array([[7, 2], [3, 4]]), np.array([[2, 2], [5, 1]])
    for left, right in [(td.tensor(a), td.tensor(b)), (a, td.tensor(b)), (td.tensor(a), b.tolist())]:
        result = function(left, right)
        assert isinstance(result, td.Tensor)
        np.testing.assert_allclose(result.numpy(), function(a, b), rtol=1e-6)
    if name in ARITHMETIC:
        x = td.tensor(a)
        assert getattr(operator, f"i{name.rstrip('_')}")(x, b) is x
        assert x.tolist() == function(a, b).tolist()


@pytest.mark.parametrize("function", [operator.neg, operator.abs, operator.invert])
def test_unary_operators(function):
    assert function(td.tensor([-3, 4])).tolist() == function(np.array([-3, 4])).tolist()


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_number_that_the_dtype_cannot_hold_is_not_wrapped_in_a_comparison(dtype):
    x = td.tensor([0, 44, 127], dtype)
    assert (x < 300).tolist() == (x > -300).tolist() == [True] * 3


@pytest.mark.parametrize(("dtype", "largest_log"), [(np.float32, 87), (np.float64, 705)])
def test_a_power_is_accurate_where_its_exponent_magnifies_most(dtype, largest_log):
    rng = np.random.default_rng(0)
    a = rng.uniform(1.01, 1.45, 5000).astype(dtype)
    b = (rng.uniform(-largest_log, largest_log, a.size) / np.log(a)).astype(dtype)
    exact = np.power(a.astype(np.longdouble), b)
    assert (abs(td.power(a, b).numpy() - exact) <= 2 * np.spacing(exact.astype(dtype))).all()
