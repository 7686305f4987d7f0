"""Tensors, their operators and indexing, and the way to and from the library's pointers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from types import EllipsisType
from typing import Any, SupportsIndex, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _dlpack
from ._calls import Pointer, checked, device, forms, from_text, owned, take_error
from ._index import read_index
from ._library import ffi, lib


class DType(IntEnum):
    f32 = lib.TD_F32
    f64 = lib.TD_F64
    f16 = lib.TD_F16
    bf16 = lib.TD_BF16
    i8 = lib.TD_I8
    i16 = lib.TD_I16
    i32 = lib.TD_I32
    i64 = lib.TD_I64
    u8 = lib.TD_U8
    u16 = lib.TD_U16
    u32 = lib.TD_U32
    u64 = lib.TD_U64
    bool = lib.TD_BOOL

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


Operand = Union["Tensor", ArrayLike]
Selector = Union[SupportsIndex, slice, EllipsisType, None, "Tensor", NDArray[Any], list[Any]]
Index = Selector | tuple[Selector, ...]


def unary_operator(function: Callable[..., Pointer]) -> Callable[[Tensor], Tensor]:
    return lambda x: adopt(function(x._handle))


def operator(function: Callable[..., Pointer]) -> Callable[[Tensor, Operand], Tensor]:
    def method(a: Tensor, b: Operand) -> Any:
        try:
            other = handle(b)
        except TypeError:
            return NotImplemented
        return adopt(function(a._handle, other))

    return method


def operators(name: str) -> tuple[Callable[[Tensor, Operand], Tensor], ...]:
    """The plain, reflected and in-place forms, such as a + b, b + a and a += b."""
    new, into = forms(name)
    return (
        operator(new),
        lambda b, a: adopt(new(handle(a), b._handle)),
        lambda a, b: apply(new, into, a, a._handle, handle(b)),
    )


class Tensor:
    """A dtype, a shape and strides over shared storage. `tensor`, `from_dlpack` and the builders make one."""

    __slots__ = ("__weakref__", "_handle")
    __array_priority__ = 1000  # so that `array + tensor` comes here
    _handle: Pointer

    def __init__(self) -> None:
        raise TypeError("make a Tensor with treadle.tensor, treadle.from_dlpack or a builder")

    @property
    def dtype(self) -> DType:
        return DType(lib.td_dtype_of(self._handle))

    @property
    def shape(self) -> tuple[int, ...]:
        shape = lib.td_shape_of(self._handle)
        return tuple(shape.sizes[0 : shape.rank])

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(lib.td_stride(self._handle, axis) for axis in range(self.ndim))

    @property
    def device(self) -> str:
        return from_text(lib.td_device_of(self._handle))

    @property
    def ndim(self) -> int:
        return int(lib.td_rank(self._handle))

    @property
    def size(self) -> int:
        return int(lib.td_count(self._handle))

    @property
    def is_contiguous(self) -> bool:
        return bool(lib.td_is_contiguous(self._handle))

    @property
    def parent(self) -> Tensor | None:
        """The tensor that this view's storage was made for."""
        return retain_if_any(lib.td_parent(self._handle))

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        rank = lib.td_rank(self._handle)
        return adopt(lib.td_permute(self._handle, [(rank, tuple(range(rank - 1, -1, -1)))]))

    # Gradients

    def track(self) -> Tensor:
        """Makes this a parameter, whose gradient `backward` finds, and returns it."""
        adopt(lib.td_track(self._handle))
        return self

    def freeze(self) -> None:
        checked(lib.td_freeze(self._handle))

    @property
    def is_tracked(self) -> bool:
        return bool(lib.td_is_tracked(self._handle))

    def detach(self) -> Tensor:
        return adopt(lib.td_detach(self._handle))

    def backward(self, gradient: Operand | None = None) -> None:
        """Adds to the `grad` of each parameter that this depends on."""
        checked(lib.td_backward(self._handle, handle_if_any(gradient)))

    @property
    def grad(self) -> Tensor | None:
        """None until `backward` reaches this parameter. Later steps write to the same tensor."""
        return retain_if_any(lib.td_grad(self._handle))

    def zero_grad(self) -> None:
        checked(lib.td_zero_grad(self._handle))

    # Values

    def numpy(self) -> NDArray[Any]:
        """An array over the same memory, or a copy of a GPU's. NumPy has no bf16, so that becomes f32."""
        shared = self if self.device in ("cpu", device()) else to_device(self)
        if self.dtype == DType.bf16:
            shared = adopt(lib.td_cast(to_device(shared)._handle, DType.f32))
        return np.from_dlpack(_dlpack.LoanToNumPy(shared._handle))

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The value of a tensor of one element: a float, an int or a bool."""
        value = float(self)
        return value if self.dtype <= DType.bf16 else self.numpy().item()

    def __float__(self) -> float:
        return float(checked(lib.td_item(self._handle)))

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(float(self))

    def __repr__(self) -> str:
        return from_text(owned(lib.td_to_text(self._handle, [{}]), lib.td_free))

    def __format__(self, specification: str) -> str:
        """With a specification, as in {loss:.3f}, a tensor of one element formats as its number."""
        return format(self.item(), specification) if specification else repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.dtype == DType.bf16:
            raise ValueError("NumPy has no bf16, so it needs a copy")
        if copy is False and self.device != "cpu":
            raise ValueError(f"NumPy cannot reach {self.device}, so it needs a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        if max_version is None or max_version[0] < 1 or dl_device not in (None, _dlpack.CPU, own):
            raise BufferError("Treadle lends through DLPack 1, on the CPU or where the tensor lies")
        return _dlpack.lend(self._handle, copy=copy, on_host=dl_device == _dlpack.CPU)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_named(self.device)

    # Indexing

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Index) -> Tensor:
        view, indices, axis = select(self, index)
        return view if indices is None else adopt(lib.td_take(view._handle, indices, axis))

    def __setitem__(self, index: Index, value: Operand) -> None:
        view, indices, axis = select(self, index)
        if isinstance(value, list | tuple):
            value = tensor(value, self.dtype)  # not by way of f32
        if indices is None:
            checked(lib.td_copy_into(view._handle, handle(value)))
        else:
            checked(lib.td_put_into(view._handle, view._handle, axis, indices, handle(value)))

    # Operators

    __add__, __radd__, __iadd__ = operators("add")
    __sub__, __rsub__, __isub__ = operators("subtract")
    __mul__, __rmul__, __imul__ = operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators("floor_divide")
    __mod__, __rmod__, __imod__ = operators("remainder")
    __pow__, __rpow__, __ipow__ = operators("power")
    __matmul__, __rmatmul__, __imatmul__ = operators("matmul")
    __and__, __rand__, __iand__ = operators("bitwise_and")
    __or__, __ror__, __ior__ = operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = operators("right_shift")
    __eq__ = operator(lib.td_equal)  # type: ignore[assignment]
    __ne__ = operator(lib.td_not_equal)  # type: ignore[assignment]
    __lt__ = operator(lib.td_less)
    __le__ = operator(lib.td_less_equal)
    __gt__ = operator(lib.td_greater)
    __ge__ = operator(lib.td_greater_equal)
    __neg__ = unary_operator(lib.td_negative)
    __abs__ = unary_operator(lib.td_abs)
    __invert__ = unary_operator(lib.td_bitwise_not)
    __hash__ = object.__hash__


def tensor(values: Operand, dtype: DType | None = None) -> Tensor:
    """A contiguous copy of an array, a number or nested lists. Python's floats give f32, as in PyTorch."""
    if isinstance(values, Tensor) and values.device != device():
        source = values
    elif not isinstance(values, np.ndarray) and isinstance(values, _dlpack.Lender):
        source = from_dlpack(values)
    else:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"cannot make a tensor of {values!r:.80}")
        source = from_dlpack(np.require(array, array.dtype.newbyteorder("="), ["ALIGNED"]))
        if dtype is None and source.dtype == DType.f64 and not hasattr(values, "dtype"):
            dtype = DType.f32
    copy = adopt(lib.td_empty(source.dtype if dtype is None else dtype, [lib.td_shape_of(source._handle)]))
    copy[...] = to_device(source)
    return copy


def to_device(x: Tensor) -> Tensor:
    """x's values on this thread's device: shared if they lie there, and otherwise an untracked copy."""
    return adopt(lib.td_to_device(x._handle))


def from_dlpack(lender: _dlpack.Lender) -> Tensor:
    """A tensor over the memory of a NumPy array, a PyTorch tensor or the like. Gradients do not follow."""
    return adopt(_dlpack.borrow(lender))


# Every op passes through here, so the names are looked up once.
blank, collected, release = object.__new__, ffi.gc, lib.td_release


def adopt(pointer: Pointer) -> Tensor:
    """The result of a call, whose reference it takes over."""
    if not pointer:
        raise take_error()
    x = blank(Tensor)
    x._handle = collected(pointer, release)
    return x


def retain(pointer: Pointer) -> Tensor:
    """A tensor that another object holds."""
    return adopt(lib.td_retain(pointer))


def retain_if_any(pointer: Pointer) -> Tensor | None:
    return retain(pointer) if pointer else None


def from_map(tensors: Pointer) -> dict[str, Tensor]:
    places = range(lib.td_map_count(tensors))
    return {from_text(lib.td_map_name(tensors, i)): retain(lib.td_map_tensor(tensors, i)) for i in places}


def apply(
    new: Callable[..., Pointer], into: Callable[..., Pointer], out: Tensor | None, *given: Any
) -> Tensor:
    """Runs an op, or with `out` its into-form."""
    if out is None:
        return adopt(new(*given))
    if not into(out._handle, *given):
        raise take_error()
    return out


def in_dtype(out: Tensor, dtype: DType | None) -> Tensor:
    """For into-forms that take their dtype from `out`, and so would ignore another."""
    if dtype is not None and dtype != out.dtype:
        raise ValueError(f"out is {out.dtype}, not {dtype}")
    return out


def handle(x: Operand) -> Pointer:
    """An operand's pointer, which keeps it alive. Python's numbers yield to the other operand's dtype."""
    if type(x) is Tensor:
        return x._handle
    # If one of these fails, the op that it was for reports that.
    if type(x) is float:
        return collected(lib.td_scalar(x), release)
    if type(x) is int:
        return collected(lib.td_integer(x), release)
    return tensor(x)._handle


def handle_if_any(x: Operand | None) -> Pointer:
    return ffi.NULL if x is None else handle(x)


def handles(tensors: Sequence[Operand]) -> tuple[list[Pointer], int]:
    return [handle(x) for x in tensors], len(tensors)


def select(x: Tensor, index: Index) -> tuple[Tensor, Pointer | None, int]:
    """The view that an index names, and its array of indices, if it has one, with the view's axis for it."""
    if type(index) is Tensor:
        return x, index._handle, 0
    selectors, new_axes, indices, indexed_axis = read_index(x._handle, index)
    view = adopt(lib.td_slice_by(x._handle, selectors, len(selectors)))
    for axis in new_axes:
        view = adopt(lib.td_unsqueeze(view._handle, axis))
    return view, None if indices is None else handle(indices), indexed_axis
