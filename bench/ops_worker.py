"""A Python side of the op benchmark: ops_worker.py python|numpy|torch THREADS.

Each line of standard input is a request, with tabs between these fields:

  the code to time, an expression of the operands x, y and z, of x's shape and count, and of the axis
  the axis, or None
  a .npy file to save the result in, or -
  the seconds to warm up for
  up to three operands, each VIEW:DTYPE:FILE

The worker doubles a batch of calls until it takes that long. It then times three batches of a quarter the
size, and writes a line with each one's seconds a call.
"""

import functools
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

DTYPES = {"f32": "float32", "f64": "float64", "f16": "float16", "bf16": "bfloat16"}
DTYPES |= {"i32": "int32", "i64": "int64", "u8": "uint8", "bool": "bool"}


@dataclass
class Library:
    names: dict[str, Any]  # what the code can use
    convert: Callable[[Any, str], Any]  # a NumPy array, as a new tensor of that dtype
    transpose: Callable[[Any], Any]
    broadcast: Callable[[Any, Any], Any]
    export: Callable[[Any], Any]  # a result, as something that NumPy can save


def open_numpy(_: int) -> Library:
    import numexpr

    names = {"np": np, "numexpr": numexpr, "generator": np.random.default_rng(0)}
    return Library(
        names,
        lambda x, dtype: x.astype(DTYPES[dtype], order="C"),
        np.matrix_transpose,
        np.broadcast_to,
        np.asarray,
    )


def open_torch(threads: int) -> Library:
    import torch

    def compiled(code: str) -> Any:
        return torch.compile(eval(f"lambda x, y: {code}"))

    torch.set_num_threads(threads)
    return Library(
        {"torch": torch, "F": torch.nn.functional, "compiled": functools.cache(compiled)},
        lambda x, dtype: torch.tensor(np.ascontiguousarray(x), dtype=getattr(torch, DTYPES[dtype])),
        lambda x: x.mT,
        torch.broadcast_to,
        lambda x: (x.float() if x.dtype == torch.bfloat16 else x).numpy(),
    )


def open_treadle(threads: int) -> Library:
    import treadle as td

    td.set_threads(threads)
    return Library(
        {"td": td, "generator": td.Generator()},
        lambda x, dtype: td.cast(td.tensor(np.ascontiguousarray(x)), td.DType[dtype]),
        td.transpose,
        td.expand,
        lambda x: (td.cast(x, td.f32) if x.dtype == td.bf16 else x).numpy(),
    )


def serve(library: Library) -> None:
    @functools.cache
    def load(description: str) -> Any:
        view, dtype, file = description.split(":", 2)
        values = np.load(file)
        if view == "transposed":
            return library.transpose(library.convert(values.mT, dtype))
        x = library.convert(values, dtype)
        return (
            library.broadcast(x[:1], x.shape) if view == "repeated" else x[:, ::2] if view == "stepped" else x
        )

    for line in sys.stdin:
        code, axis, result_file, least_seconds, *descriptions = line.rstrip("\n").split("\t")
        names = library.names | dict(zip("xyz", map(load, descriptions), strict=False))
        shape = tuple(names["x"].shape)
        names |= {"axis": None if axis == "None" else int(axis), "shape": shape, "count": int(np.prod(shape))}
        if result_file != "-":
            np.save(result_file, library.export(eval(code, names)))
        timer, calls = timeit.Timer(code, globals=names), 1
        while timer.timeit(calls) < float(least_seconds):
            calls *= 2
        calls = (calls + 3) // 4
        print(*(seconds / calls for seconds in timer.repeat(3, calls)), flush=True)


if __name__ == "__main__":
    serve({"numpy": open_numpy, "torch": open_torch, "python": open_treadle}[sys.argv[1]](int(sys.argv[2])))
