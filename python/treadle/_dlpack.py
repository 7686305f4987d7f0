"""DLPack's Python protocol, over the library's loans."""

import ctypes
from typing import Any, Protocol, runtime_checkable

from ._calls import Pointer, address, checked, device, from_text, with_gil
from ._library import ffi, lib

DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}
CPU = (DEVICE_TYPES["cpu"], 0)


@runtime_checkable
class Lender(Protocol):
    def __dlpack__(self, /, *, max_version: tuple[int, int]) -> Any: ...


def device_named(name: str) -> tuple[int, int]:
    kind, _, number = name.partition(":")
    return DEVICE_TYPES[kind], int(number or 0)


pack = with_gil("pack_capsule", ctypes.py_object, ctypes.c_void_p)
unpack = with_gil("unpack_capsule", ctypes.c_void_p, ctypes.py_object)


def lend(
    handle: Pointer, *, copy: bool | None = None, negative_strides: bool = False, on_host: bool = False
) -> Any:
    """A capsule. `copy` is as in the protocol: always, never, or with None where it is needed."""
    options = {"copy": bool(copy), "negative_strides": negative_strides, "on_host": on_host}
    lent = checked(lib.td_to_dlpack(handle, [options]))
    capsule = pack(address(lent))
    if copy is False and lent.flags & lib.TD_DLPACK_IS_COPIED:
        if on_host and from_text(lib.td_device_of(handle)) != "cpu":
            raise BufferError("a GPU's tensor is lent on the CPU only as a copy")
        raise BufferError("a reversed view is lent only as a copy, for PyTorch's sake; numpy() shares it")
    return capsule


def borrow(lender: Lender) -> Pointer:
    """A lender on a CUDA device is given our stream, which it makes wait for its own work."""
    lends: Any = lender
    on_cuda = device().startswith("cuda") and lends.__dlpack_device__()[0] == DEVICE_TYPES["cuda"]
    stream = {"stream": address(lib.td_device_queue())} if on_cuda else {}
    capsule = lends.__dlpack__(max_version=(1, 0), **stream)
    return lib.td_from_dlpack(ffi.cast("td_dlpack *", unpack(capsule)))


class LoanToNumPy:
    """Lends any view as it is, since NumPy takes negative strides."""

    def __init__(self, handle: Pointer) -> None:
        self.handle = handle

    def __dlpack__(self, **_: object) -> Any:
        return lend(self.handle, negative_strides=True, on_host=True)
