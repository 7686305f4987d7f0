"""Uses the package on a thread, and prints how many allocations the library made and how many are left.

It needs a process of its own, since the allocator can be replaced only before the first context.
"""

import ctypes
import gc
import os
import threading
from contextlib import suppress

import numpy as np

import treadle as td
from treadle._library import ffi, lib

libc = ctypes.CDLL(None)
libc.aligned_alloc.restype = ctypes.c_void_p
made, live, all_released = [], set(), threading.Event()


@ffi.callback("void *(void *, size_t)")
def allocate(_, size):
    made.append(address := libc.aligned_alloc(64, ctypes.c_size_t((size // 64 + 1) * 64)))
    live.add(address)
    return ffi.cast("void *", address)


@ffi.callback("void(void *, void *)")
def release(_, memory):
    live.discard(address := int(ffi.cast("uintptr_t", memory)))
    libc.free(ctypes.c_void_p(address))
    if not live:
        all_released.set()


def fail(*_):
    raise ValueError


def use():
    x = td.Generator().normal((20, 20)).track()
    td.sum(td.top_k(x @ x + 1, 2).values + td.split(x, [2, 18], 1)[0][[1]]).backward()
    td.gradients(td.linear_cross_entropy(x, x, [0] * 20)[0], [x])
    td.exp(x.grad, out=td.from_dlpack(np.from_dlpack(td.empty((20, 20)))))
    repr(x), x.__dlpack__(max_version=(1, 0)), x[::-1].parent
    td.set_threads(2)
    td.save_safetensors("x.safetensors", {"x": x}, {"key": "value"})
    td.load_tensors("x.safetensors"), td.load_metadata("x.safetensors")

    model = td.Model(layers=1, width=16, heads=2, context=8)
    model.train("some text " * 20, steps=1)
    model.save("model")
    td.Model.load("model").generate(model.tokenize(model.detokenize([97])), max_tokens=2)
    for failing in (
        lambda: td.split(x, [1]),
        lambda: np.from_dlpack(x[::-1], copy=False),
        lambda: td.save_safetensors("missing/x.safetensors", {"x": x}),
        lambda: model.generate("a", on_token=fail),
        lambda: model.train("some text " * 20, on_step=fail),
    ):
        with suppress(ValueError, BufferError, OSError):
            failing()


lib.td_set_allocator([(allocate, release)])
threading.excepthook = lambda failure: (print(failure), os._exit(1))
thread = threading.Thread(target=lambda: (use(), gc.collect()))
thread.start()
thread.join()
all_released.wait(20)  # the thread's context ends a moment after the join
print(len(made), len(live))
