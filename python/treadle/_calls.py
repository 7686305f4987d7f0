"""What every call into the library needs: errors, callbacks, and arguments as C takes them."""

import atexit
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ._library import ffi, lib

Pointer = Any
Path = str | os.PathLike[str]
Sizes = int | Sequence[int]
Precision = Literal["f32", "mixed", "bf16"]
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

MAX_RANK: int = lib.TD_MAX_RANK
INTEGER = (int, np.integer)

EXCEPTIONS: dict[int, type[Exception]] = {
    lib.TD_ERROR_ARGUMENT: ValueError,
    lib.TD_ERROR_MEMORY: MemoryError,
    lib.TD_ERROR_FILE: OSError,
    lib.TD_ERROR_FORMAT: ValueError,
    lib.TD_ERROR_UNSUPPORTED: NotImplementedError,
    lib.TD_ERROR_NUMERIC: FloatingPointError,
}


def forms(op: str) -> tuple[Callable[..., Pointer], Callable[..., Pointer]]:
    """An op and its into-form."""
    return getattr(lib, f"td_{op}"), getattr(lib, f"td_{op}_into")


def address(pointer: Pointer) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def with_gil(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of the glue that works on Python objects. cffi cannot pass those, and lets go of the GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)(address(ffi.addressof(lib, name)))


def named(name: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    return function


def take_error() -> Exception:
    """Clears the context's error, and returns it as an exception."""
    error = EXCEPTIONS.get(lib.td_error(), RuntimeError)(from_text(lib.td_error_message()))
    lib.td_clear_error()
    return error


def checked(result: T) -> T:
    if lib.td_error():
        raise take_error()
    return result


def owned(pointer: Pointer, destroy: Callable[[Pointer], None]) -> Pointer:
    """A call's result, which is destroyed when Python drops it."""
    return checked(ffi.gc(pointer, destroy) if pointer else pointer)


class Callbacks(threading.local):
    depth = 0


callbacks = Callbacks()


@contextmanager
def callback(signature: str, function: Callable[..., object]) -> Iterator[Pointer]:
    """A C callback that stops its caller if `function` returns False or raises, as it does on Ctrl-C.

    An exception cannot pass through C, so it is raised when the block ends.
    """
    raised: list[BaseException] = []
    callbacks.depth += 1
    try:
        yield ffi.callback(
            signature,
            lambda *arguments: not raised and function(*arguments) is not False,
            error=False,
            onerror=lambda _type, error, _traceback: raised.append(error),
        )
    finally:
        callbacks.depth -= 1
        if raised:
            raise raised.pop()


class OwnContext:
    """A context for one object whose plans cannot follow it from thread to thread. Use it inside `with`."""

    def __init__(self) -> None:
        self._pointer = ffi.gc(lib.new_context(), lib.destroy_context)
        self._lock = threading.RLock()
        self._outer: list[Pointer] = []

    def __enter__(self) -> None:
        if lib.td_is_capturing():  # it would run at once, on inputs that have no values yet
            raise RuntimeError("a graph or chat cannot be used while another graph is being declared")
        self._lock.acquire()
        self._outer.append(lib.exchange_context(self._pointer))
        callbacks.depth += 1

    def __exit__(self, *_exception: object) -> None:
        lib.td_clear_error()
        callbacks.depth -= 1
        lib.exchange_context(self._outer.pop())
        self._lock.release()

    def holds(self, pointer: Pointer, destroy: Callable[[Pointer], None]) -> Pointer:
        """A call's result, which is destroyed in this context when Python drops the context."""

        def end(context: Pointer) -> None:
            outer = lib.exchange_context(context)
            destroy(pointer)
            lib.exchange_context(outer)

        if pointer:
            weakref.finalize(self, end, self._pointer).atexit = False
        return checked(pointer)


def set_threads(count: int) -> None:
    """Sets how many threads work on the calling thread's ops. 0 is the default: one for each core."""
    if callbacks.depth:
        raise RuntimeError("set_threads: not allowed inside a callback")
    checked(lib.replace_context(count, lib.td_context_device()))


def set_device(name: str) -> None:
    """Sets where this thread's ops run and its new tensors lie: "cpu", "cuda", "opencl" or "cuda:1"."""
    if callbacks.depth:
        raise RuntimeError("set_device: not allowed inside a callback")
    wait()
    checked(lib.replace_context(threads(), as_text(name)))
    atexit.unregister(lib.td_wait)
    atexit.register(lib.td_wait)  # a driver must not be unloaded under running work


def device() -> str:
    return from_text(lib.td_context_device())


class Device(NamedTuple):
    name: str
    description: str
    memory: int
    problem: str  # why it cannot be used; empty if it can


def devices() -> list[Device]:
    """The CPU and each GPU."""
    found = ffi.new("td_device_info[]", lib.td_devices(ffi.NULL, 0))
    lib.td_devices(found, len(found))
    return [
        Device(from_text(d.name), from_text(d.description), d.memory, from_text(d.problem)) for d in found
    ]


def wait() -> None:
    """Waits for the work that is queued on a GPU, and raises what its kernels have reported."""
    checked(lib.td_wait())


def threads() -> int:
    return int(lib.td_context_threads())


def isa() -> str:
    """The instruction set in use, such as "avx2"."""
    return from_text(lib.td_context_isa())


def from_text(text: Pointer) -> str:
    return str(ffi.string(text), "utf-8", "backslashreplace")


def from_bytes(text: Pointer, length: int) -> str:
    return str(ffi.buffer(text, length), "utf-8") if length else ""


def from_struct(record: type[T], struct: Pointer) -> T:
    """A named tuple of the struct's members of those names."""
    return record(*(getattr(struct, name) for name in record.__annotations__))


def as_text(text: str | bytes) -> Pointer:
    encoded = text.encode() if isinstance(text, str) else text
    if b"\0" in encoded:
        raise ValueError(f"{text!r:.80} holds a NUL character")
    return ffi.new("char[]", encoded)


def as_path(path: Path) -> Pointer:
    return as_text(os.fsencode(path))


def as_sizes(sizes: Sizes | None) -> tuple[int, tuple[Any, ...]]:
    """A td_shape or td_axes. With too many, the count alone is enough for the library to refuse it."""
    if sizes is None:
        return 0, ()
    if isinstance(sizes, INTEGER):
        return 1, (sizes,)
    return len(sizes), tuple(sizes)[:MAX_RANK]


def as_axes(axes: Sizes | None) -> tuple[int, tuple[Any, ...]]:
    """A td_axes where none means all. NumPy takes () to mean none and PyTorch all, so that is refused."""
    listed = as_sizes(axes)
    if axes is not None and not listed[0]:
        raise ValueError("no axes were given; None stands for all of them")
    return listed


@cache
def as_constant(enumeration: str, name: str) -> int:
    """The member of a C enumeration whose last word is `name`: "edge" is TD_PAD_EDGE."""
    members: dict[str, int] = ffi.typeof(enumeration).relements
    values = {member.rpartition("_")[2].lower(): value for member, value in members.items()}
    if name not in values:
        raise ValueError(f"{name!r} is not one of {', '.join(sorted(values))}")
    return values[name]


@cache
def as_precision(name: Precision) -> int:
    return as_constant("td_precision", name)


def nonzero(name: str, value: float | None) -> float:
    """For an option whose default C writes as 0, and Python as None. A real 0 would get that default."""
    if value == 0:
        raise ValueError(f"{name} cannot be 0")
    return value or 0
