"""What the package adds to the library: conversions, exceptions, lifetimes, threads and files."""

import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from arrays import DTYPES, assert_equal, examples

import treadle as td

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != td.bf16]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (1.5, td.f32),
        ([[1, 2], [3, 4]], td.i64),
        ([True], td.bool),
        ([], td.f32),
        (np.float64(0.1), td.f64),
        (np.arange(3, dtype=">i2"), td.i16),
        (np.frombuffer(bytes(range(9)), "u4", offset=1), td.u32),
        (np.array([(1, 2), (3, 4)], "i4, i1")["f0"], td.i32),
    ],
)
def test_tensor_copies_whatever_numpy_reads(values, dtype):
    assert_equal(td.tensor(values), values, dtype)
    assert not np.may_share_memory(td.tensor(values).numpy(), values)


def test_a_tensor_acts_as_a_python_value():
    x = td.tensor([[2**62 + 1, 0], [3, 4]])
    assert (x[0, 0].item(), int(x[0, 0]), float(x[1, 0]), bool(x[0, 1])) == (2**62 + 1, 2**62 + 1, 3.0, False)
    assert (len(x), x.ndim, x.size, x.T.strides) == (2, 2, 4, (1, 2))
    assert [row.tolist() for row in x] == x.tolist()
    assert repr(x[1]) == "i64 [2]\n[3, 4]"
    assert (f"{x[1]}", f"{x[1, 0] / 2:.2f}") == (repr(x[1]), "1.50")
    assert td.tensor(0.1, td.f64).item() == 0.1
    (precise := td.zeros(1, td.f64))[:] = [0.1]
    assert precise.item() == 0.1
    assert x != None  # noqa: E711


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, ValueError, "matmul: [2, 3] x [2, 3]: inner sizes 3 and 2 differ"),
        (lambda x: td.exp(x, out=x.T), ValueError, "exp"),
        (lambda x: x[2], ValueError, "2"),
        (lambda x: x[0, 0, 0], ValueError, "slice"),
        (lambda x: x[x[0] > 0], ValueError, "bool"),
        (lambda x: x[[0], [0]], IndexError, "one array"),
        (lambda x: x[0, None, [0]], IndexError, "one array"),
        (lambda x: x[..., ...], IndexError, "ellipsis"),
        (lambda x: td.sum(x, 2), ValueError, "sum"),
        (lambda x: td.sum(x, ()), ValueError, "no axes"),
        (lambda x: td.sum(x, [0] * 9), ValueError, "9"),
        (lambda x: td.zeros([1] * 9), ValueError, "9"),
        (lambda x: td.zeros(2**53), MemoryError, "memory"),
        (lambda x: td.pad(x, [(1, 1)], "mirror"), ValueError, "constant, edge, reflect, wrap"),
        (lambda x: td.split(x, [1, 2]), ValueError, "split"),
        (lambda x: td.split(x, []), ValueError, "split"),
        (lambda x: td.top_k(x, 4), ValueError, "top_k"),
        (lambda x: td.cast(x, td.i8, out=x), ValueError, "out is f32"),
        (lambda x: td.Generator().normal(2, std=0), ValueError, "Generator.normal: std cannot be 0"),
        (lambda x: bool(x), ValueError, "[2, 3]"),
        (lambda x: td.add(x, "text"), TypeError, "add(a=Tensor, b='text'): cannot make a tensor"),
        (lambda x: td.sum(x, 1.5), TypeError, "sum(x=Tensor, axes=1.5): "),
        (lambda x: td.exp(x, out=[0]), TypeError, "exp(x=Tensor, out=[0]): "),
        (lambda x: td.narrow(x, 2**40, 0, 1), OverflowError, "narrow(x=Tensor, axis=1099511627776, "),
        (lambda x: td.Generator().normal(2, std="1"), TypeError, "Generator.normal(shape=2, std='1'): "),
        (lambda x: x[:0.5], TypeError, "Tensor.__getitem__(index=slice(None, 0.5, None)): "),
        (lambda x: td.load_npy("missing.npy"), OSError, "missing.npy"),
        (lambda x: td.load_npy("cut\0short"), ValueError, "NUL"),
        (lambda x: td.from_dlpack(np.ones(1, complex)), NotImplementedError, "from_dlpack"),
        (lambda x: td.set_threads(-1), ValueError, "-1"),
        (lambda x: td.Tensor(), TypeError, "treadle.tensor"),
    ],
)
def test_an_error_is_an_exception_and_is_then_forgotten(call, error, message):
    x = td.ones((2, 3))
    with pytest.raises(error, match=re.escape(message)):
        call(x)
    assert td.sum(x).item() == 6


def test_a_callbacks_own_error_comes_through_unchanged():
    with pytest.raises(AttributeError, match=r"^'Tensor' object has no attribute 'nothing'"):
        td.Graph(lambda x: x.nothing, {"x": 2})


def test_gradients_add_up_until_they_are_forgotten():
    x = td.tensor([1.0, 2]).track()
    assert x.grad is None
    for _ in range(2):
        td.sum(x * x * x.detach()).backward()
    assert x.grad.tolist() == [4, 16]
    with td.no_tracking():
        x -= 0.5 * x.grad
    x.zero_grad()
    assert (x.tolist(), x.grad, (x + 1).is_tracked) == ([-1, -6], None, True)
    y = 2 * x
    assert [each.tolist() for each in td.gradients(y * y, [x, y], [1.0, 0])] == [[-8, 0], [-4, 0]]
    x.freeze()
    assert not (x + 1).is_tracked


def test_a_transpose_adds_into_its_own_matrix():
    x = td.tensor(values := np.arange(128 * 128).reshape(128, 128), td.f32)
    x += x.T
    assert_equal(x, values + values.T, td.f32)


def test_a_reversed_tensor_sums_as_its_copy():
    x = td.Generator().normal((2, 1024, 16))[::-1]
    assert td.sum(x, 1).tolist() == td.sum(td.copy(x), 1).tolist()
    assert_equal(td.sum(x, 1), x.numpy().sum(1, float), td.f32, absolute=1e-5)  # a rounding at 100


@examples(40)
def test_numpy_shares_any_view_both_ways(draw):
    array = draw.array(draw.shape(), draw.dtype(NUMPY_DTYPES))
    x = draw.tensor(array)
    assert_equal(td.from_dlpack(np.from_dlpack(x)), array.values, array.dtype)
    returned = td.from_dlpack(np.asarray(x))
    td.fill(x.parent, 0)
    assert_equal(returned, np.zeros(x.shape), array.dtype)


def test_a_loan_outlives_its_lender_and_then_ends():
    borrowed = td.arange(1000).numpy()
    td.zeros(1000)
    assert borrowed.tolist() == list(range(1000))

    lender = weakref.ref(array := np.arange(1000))
    view = td.from_dlpack(array)[::2].numpy()
    del array
    assert view[-1] == 998
    assert lender() is not None
    del view
    assert lender() is None


def test_a_loan_keeps_its_terms():
    array = np.ones(3)
    array.flags.writeable = False
    x = td.from_dlpack(array)
    assert not x.numpy().flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    assert not np.may_share_memory(np.from_dlpack(x, copy=True), array)
    with pytest.raises(BufferError, match="reversed"):
        np.from_dlpack(x[::-1], copy=False)
    with pytest.raises(BufferError, match="DLPack 1"):
        x.__dlpack__()


def test_threads_share_tensors_but_not_errors_or_settings():
    shared = td.arange(1000)

    def work(number):
        td.set_threads(number % 2 + 1)
        with td.no_tracking():
            for _ in range(200):
                with pytest.raises(ValueError, match=rf"\[{number}\]"):
                    shared + td.ones(number)
                result = shared * number
        assert td.threads() == number % 2 + 1
        return result

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(2, 10)))
    assert [x[-1].item() for x in results] == [999 * number for number in range(2, 10)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_compute():
    x = td.ones((300, 300))
    assert td.sum(x @ x).item() == 300**3
    if not (child := os.fork()):
        os._exit(td.sum(x @ x).item() != 300**3)
    assert os.waitpid(child, 0)[1] == 0


def test_nothing_leaks(tmp_path):
    path = str(Path(td.__file__).parents[1])
    script = Path(__file__).with_name("count_allocations.py")
    output = subprocess.check_output(
        [sys.executable, script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}
    )
    made, left = map(int, output.split())
    assert (made > 100, left) == (True, 0)


@examples(20)
def test_files_hold_the_values_of_any_view(tmp_path_factory, draw):
    folder, array = tmp_path_factory.mktemp("files"), draw.array(draw.shape(), draw.dtype(NUMPY_DTYPES))
    td.save_npy(folder / "x.npy", draw.tensor(array))
    td.save_safetensors(folder / "x.safetensors", {"é": draw.tensor(array)}, {"note": "ü"})
    assert_equal(td.load_npy(folder / "x.npy"), np.load(folder / "x.npy"), array.dtype)
    assert_equal(td.load_npy(folder / "x.npy"), array.values, array.dtype)
    assert_equal(td.load_tensors(folder / "x.safetensors")["é"], array.values, array.dtype)
    np.testing.assert_array_equal(safetensors.numpy.load_file(folder / "x.safetensors")["é"], array.values)
    assert td.load_metadata(folder / "x.safetensors") == {"note": "ü"}


def test_floats_are_saved_in_the_dtype_asked_for(tmp_path):
    td.save_safetensors(tmp_path / "x", {"float": [0.5], "integer": [1]}, float_dtype=td.bf16)
    assert [x.dtype for x in td.load_tensors(tmp_path / "x").values()] == [td.bf16, td.i64]


def test_ops_say_whether_they_can_run_in_place():
    assert (td.can_run_in_place("softmax"), td.can_run_in_place("matmul")) == (True, False)
