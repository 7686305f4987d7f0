"""The element functions, as element.h describes them."""

from typing import Protocol

from ._calls import as_text, forms, from_text, named
from ._library import lib
from ._tensor import DType, Operand, Tensor, adopt, apply, handle, in_dtype


class _Unary(Protocol):
    def __call__(self, x: Operand, /, *, out: Tensor | None = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, a: Operand, b: Operand, /, *, out: Tensor | None = None) -> Tensor: ...


class _Ternary(Protocol):
    def __call__(self, x: Operand, a: Operand, b: Operand, /, *, out: Tensor | None = None) -> Tensor: ...


def _unary(name: str) -> _Unary:
    new, into = forms(name)

    def function(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
        return apply(new, into, out, handle(x))

    return named(name, function)


def _binary(name: str) -> _Binary:
    new, into = forms(name)

    def function(a: Operand, b: Operand, /, *, out: Tensor | None = None) -> Tensor:
        return apply(new, into, out, handle(a), handle(b))

    return named(name, function)


def _ternary(name: str) -> _Ternary:
    new, into = forms(name)

    def function(x: Operand, a: Operand, b: Operand, /, *, out: Tensor | None = None) -> Tensor:
        return apply(new, into, out, handle(x), handle(a), handle(b))

    return named(name, function)


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
truncate_divide = _binary("truncate_divide")
floor_divide = _binary("floor_divide")
remainder = _binary("remainder")
fmod = _binary("fmod")
power = _binary("power")
negative = _unary("negative")
abs = _unary("abs")
sign = _unary("sign")
square = _unary("square")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
reciprocal = _unary("reciprocal")

minimum = _binary("minimum")
maximum = _binary("maximum")
clip = _ternary("clip")

sin = _unary("sin")
cos = _unary("cos")
tan = _unary("tan")
arcsin = _unary("arcsin")
arccos = _unary("arccos")
arctan = _unary("arctan")
arctan2 = _binary("arctan2")

sinh = _unary("sinh")
cosh = _unary("cosh")
tanh = _unary("tanh")
arcsinh = _unary("arcsinh")
arccosh = _unary("arccosh")
arctanh = _unary("arctanh")

exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
log = _unary("log")
log2 = _unary("log2")
log10 = _unary("log10")
log1p = _unary("log1p")
erf = _unary("erf")
erfc = _unary("erfc")

floor = _unary("floor")
ceil = _unary("ceil")
trunc = _unary("trunc")
round = _unary("round")

equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
isnan = _unary("isnan")
isinf = _unary("isinf")
isfinite = _unary("isfinite")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
logical_not = _unary("logical_not")

bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
bitwise_not = _unary("bitwise_not")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")

where = _ternary("where")

relu = _unary("relu")
leaky_relu = _binary("leaky_relu")
sigmoid = _unary("sigmoid")
softplus = _unary("softplus")
silu = _unary("silu")
gelu = _unary("gelu")
gelu_tanh = _unary("gelu_tanh")
swiglu = _binary("swiglu")

copy = _unary("copy")


def cast(x: Operand, dtype: DType, *, out: Tensor | None = None) -> Tensor:
    if out is None:
        return adopt(lib.td_cast(handle(x), dtype))
    return apply(lib.td_cast, lib.td_cast_into, in_dtype(out, dtype), handle(x))


def element_functions() -> dict[str, int]:
    """The library's table: each function's name, and how many operands it takes."""
    table: dict[str, int] = {}
    while name := lib.td_element_name(len(table)):
        table[from_text(name)] = lib.td_element_arity(name)
    return table


def can_run_in_place(op: str) -> bool:
    """Whether `out` may be the op's first operand at no cost. Where it may not, the result is still right."""
    return bool(lib.td_can_run_in_place(as_text(op)))
