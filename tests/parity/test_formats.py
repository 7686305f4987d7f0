"""Files and DLPack, through the shared library, against NumPy, PyTorch and the safetensors package."""

import ctypes
import gc
import weakref
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_void_p, py_object
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

NUMPY_DTYPES = [
    "float32",
    "float64",
    "float16",
    "bool",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]
TORCH_DTYPES = [*NUMPY_DTYPES, "bfloat16"]
CAPSULE, USED_CAPSULE = b"dltensor_versioned", b"used_dltensor_versioned"


def structure(*types):
    return type("Options", (ctypes.Structure,), {"_fields_": [(f"field{i}", t) for i, t in enumerate(types)]})


ContextOptions = structure(c_int, c_char_p, c_char_p)
SafetensorsOptions = structure(c_void_p, c_size_t, c_bool, c_int)
DlpackOptions = structure(c_bool, c_bool)
capsule_new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


class Loan:
    def __init__(self, lent):
        self.capsule = capsule_new(lent, CAPSULE, None)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return (1, 0)


class Context:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.td_context_create.restype = c_void_p
        self.library.td_error_message.restype = c_char_p
        self.pointer = c_void_p(self.library.td_context_create(ContextOptions(1)))

    def call(self, name, *arguments):
        function = self.library[f"td_{name}"]
        function.restype = c_void_p
        result = function(self.pointer, *(bytes(a) if isinstance(a, Path) else a for a in arguments))
        assert self.library.td_error_message(self.pointer) == b""
        return c_void_p(result)

    def borrow(self, array):
        capsule = array.__dlpack__(max_version=(1, 0))
        lent = capsule_pointer(capsule, CAPSULE)
        capsule_rename(capsule, USED_CAPSULE)
        return self.call("from_dlpack", c_void_p(lent))

    def lend(self, tensor, negative_strides=False):
        return Loan(self.call("to_dlpack", tensor, DlpackOptions(False, negative_strides)))

    def close(self):
        self.library.td_context_destroy(self.pointer)
        self.pointer = None


@pytest.fixture
def c(treadle):
    context = Context(Path(treadle.path).with_name("libtreadle.so"))
    yield context
    context.close()


def sample(dtype, shape=(3, 4, 5)):
    return np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


def torch_sample(dtype):
    return torch.from_numpy(sample("bool" if dtype == "bool" else "int64")).to(getattr(torch, dtype))


def assert_same(x, expected):
    assert (x.dtype, x.shape, x.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def test_the_safetensors_package_reads_what_treadle_writes(c, tmp_path):
    tensors = {dtype: torch_sample(dtype)[:, 1:, ::2].transpose(0, 2) for dtype in TORCH_DTYPES}
    tensors |= {"scalar é/\n": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    named = c.call("map_create")
    for name, tensor in tensors.items():
        c.call("map_add", named, name.encode(), c.borrow(tensor))
    c.call("save_safetensors", tmp_path / "out", named, SafetensorsOptions())
    c.call("map_destroy", named)
    loaded = load_file(tmp_path / "out")
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert_same(loaded[name], tensor)


def test_treadle_reads_what_the_safetensors_package_writes(c, tmp_path):
    tensors = {dtype: torch_sample(dtype) for dtype in TORCH_DTYPES}
    save_file(tensors, tmp_path / "in")
    named = c.call("load_tensors", tmp_path / "in")
    for name, tensor in tensors.items():
        assert_same(torch.from_dlpack(c.lend(c.call("map_get", named, name.encode()))), tensor)
    c.call("map_destroy", named)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_reads_what_treadle_writes(c, tmp_path, dtype):
    whole = sample(dtype)
    for array in (whole, whole[::-1, :, ::2].T, whole[0, 0], whole[0, 0, 0, ...], whole[:0]):
        c.call("save_npy", tmp_path / "x.npy", c.borrow(array))
        assert_same(np.load(tmp_path / "x.npy"), array)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_treadle_reads_what_numpy_writes(c, tmp_path, dtype, byte_order, order):
    array = sample(dtype, (3, 301, 400))
    np.save(tmp_path / "x.npy", array.astype(array.dtype.newbyteorder(byte_order), order=order))
    loaded = np.from_dlpack(c.lend(c.call("load_npy", tmp_path / "x.npy")))
    np.testing.assert_array_equal(loaded, array, strict=True)


def test_memory_is_shared_until_the_last_borrower_leaves(c):
    array = sample("float32")
    alive = weakref.ref(array)
    tensor = torch.from_dlpack(c.lend(c.borrow(array[1:].T)))
    tensor[0, 0, 0] = -1
    assert array[1, 0, 0] == -1
    del array
    c.close()
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_a_reversed_view_is_shared_with_numpy_and_copied_for_pytorch(c):
    array = sample("int16")[::-1]
    array.flags.writeable = False
    tensor = c.borrow(array)
    shared = np.from_dlpack(c.lend(tensor, negative_strides=True))
    assert np.shares_memory(shared, array)
    assert not shared.flags.writeable
    assert_same(shared, array)
    assert_same(torch.from_dlpack(c.lend(tensor)).numpy(), array)
