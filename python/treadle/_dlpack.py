"""DLPack's Python protocol, over the library's loans."""

import ctypes
from typing import Any, Protocol, runtime_checkable

from ._calls import Pointer, checked
from ._library import ffi, lib

CPU = (1, 0)


@runtime_checkable
class Lender(Protocol):
    def __dlpack__(self, /, *, max_version: tuple[int, int]) -> Any: ...


def address(pointer: Pointer) -> int:
    return int(ffi.cast("uintptr_t", pointer))


# cffi cannot pass a Python object, and lets go of the GIL, so ctypes calls these two.
pack = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(address(ffi.addressof(lib, "pack_capsule")))
unpack = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(address(ffi.addressof(lib, "unpack_capsule")))


def lend(handle: Pointer, *, copy: bool | None = None, negative_strides: bool = False) -> Any:
    """A capsule. `copy` is as in the protocol: always, never, or with None where it is needed."""
    lent = checked(lib.td_to_dlpack(handle, [{"copy": bool(copy), "negative_strides": negative_strides}]))
    capsule = pack(address(lent))
    if copy is False and lent.flags & lib.TD_DLPACK_IS_COPIED:
        raise BufferError("a reversed view is lent only as a copy, for PyTorch's sake; numpy() shares it")
    return capsule


def borrow(lender: Lender) -> Pointer:
    return lib.td_from_dlpack(ffi.cast("td_dlpack *", unpack(lender.__dlpack__(max_version=(1, 0)))))


class LoanToNumPy:
    """Lends any view as it is, since NumPy takes negative strides."""

    def __init__(self, handle: Pointer) -> None:
        self.handle = handle

    def __dlpack__(self, **_: object) -> Any:
        return lend(self.handle, negative_strides=True)
