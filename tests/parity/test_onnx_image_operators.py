"""What ONNX's node tests leave out of its image, quantised and recurrent operators, against ONNX Runtime."""

from functools import partial
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import treadle as td

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def assert_agree(path, inputs, tolerance=1e-5):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    expected = session.run(None, {each.name: x for each, x in zip(session.get_inputs(), inputs, strict=True)})
    model = td.OnnxModel(path)
    for _ in range(2):  # the second run replays a plan
        for result, wanted in zip(model(*inputs), expected, strict=True):
            np.testing.assert_allclose(result.numpy(), wanted, tolerance, tolerance, strict=True)


def save_node(folder, operator, opset, x, *weights, outputs=1, dtype=None, **attributes):
    """One node on `x`. Its other inputs are weights, or None to leave one out."""
    names = ["" if weight is None else f"w{i}" for i, weight in enumerate(weights)]
    results = [f"y{i}" for i in range(outputs)]
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", *names], results, **attributes)],
        "node",
        [helper.make_tensor_value_info("x", element, x.shape)],
        [helper.make_tensor_value_info(name, dtype or element, None) for name in results],
        [
            numpy_helper.from_array(np.asarray(w), name)
            for w, name in zip(weights, names, strict=True)
            if name
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    onnx.save(model, path := folder / "model.onnx")
    return path


@pytest.fixture
def check(tmp_path):
    def run(operator, opset, x, *weights, **options):
        assert_agree(save_node(tmp_path, operator, opset, x, *weights, **options), [x])

    return run


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_padding(check, auto_pad):
    x, window = floats(2, 4, 7, 8), {"auto_pad": auto_pad, "strides": [2, 3]}
    check("Conv", 11, x, floats(6, 2, 2, 5), floats(6), group=2, **window)
    check("Conv", 11, x, floats(6, 4, 2, 5), **window)
    check("ConvTranspose", 11, x, floats(4, 3, 3, 4), floats(6), group=2, **window)
    for pool in ("MaxPool", "AveragePool", "LpPool"):
        check(pool, 11, x, kernel_shape=[2, 5], **window)


def test_an_average_leaves_out_what_lies_past_the_padding(check):
    check(
        "AveragePool",
        11,
        floats(1, 2, 8),
        kernel_shape=[3],
        strides=[2],
        pads=[1, 1],
        ceil_mode=1,
        count_include_pad=1,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(check, mode):
    x, empty = floats(2, 3, 5, 8), floats(0)
    for places in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        options = {"mode": mode, "coordinate_transformation_mode": places}
        check("Resize", 11, x, empty, np.float32([1, 1, 2, 0.5]), **options)
        check("Resize", 13, x, None, None, np.int64([2, 3, 4, 13]), **options)
    if mode != "cubic":
        check("Upsample", 9, x, np.float32([1, 1, 2, 3]), mode=mode)


@pytest.mark.parametrize("scale", [1 / 3, 0.6, 0.7, 1.1, 1.2])
def test_the_nearest_element_is_found_by_a_scale_that_f32_rounds(check, scale):
    for rounding in "floor", "ceil":
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        check("Resize", 13, floats(1, 1, 12, 15), None, np.float32([1, 1, scale, scale]), **options)


def test_a_deformable_convolution_refuses_wrong_ranks(tmp_path):
    for ranks in product([0, 2, 4, 6], repeat=3):
        ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xwoy"]
        graph = helper.make_graph([helper.make_node("DeformConv", "xwo", "y")], "node", ports[:3], ports[3:])
        onnx.save(helper.make_model(graph), path := tmp_path / "model.onnx")
        with pytest.raises((ValueError, NotImplementedError), match="DeformConv"):
            td.OnnxModel(path)(*(floats(*[3] * rank) for rank in ranks))


def test_a_group_norm_of_opset_18_scales_whole_groups(check):
    check("GroupNormalization", 18, floats(2, 6, 3, 4), floats(2), floats(2), num_groups=2)


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths_and_states(check, operator, gates):
    extras = {"RNN": {"clip": 0.75}, "GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}[operator]
    for (direction, count), more in product([("reverse", 1), ("bidirectional", 2)], [{}, extras]):
        weights = [floats(count, 5 * gates, 4), floats(count, 5 * gates, 5) / 2, floats(count, 10 * gates)]
        weights += [np.int32([6, 2, 4]), floats(count, 3, 5)]
        weights += [floats(count, 3, 5), floats(count, 15)] * (operator == "LSTM")
        options = {"outputs": 2 + (operator == "LSTM"), "hidden_size": 5, "direction": direction}
        check(operator, 14, floats(6, 3, 4), *weights, **options, **more)


def test_quantised_products_with_a_scale_for_each_output(check):
    x, weight = rng.integers(0, 256, (2, 3, 6, 6), np.uint8), rng.integers(0, 256, (4, 3, 3, 3), np.uint8)
    ours, theirs = (np.float32(0.02), np.uint8(120)), (np.float32(0.4937), np.uint8(100))  # no ties
    each = np.float32([0.01, 0.02, 0.03, 0.04]), np.uint8([128] * 4)
    check("QLinearConv", 11, x, *ours, weight, *each, *theirs, np.int32([5, -500, 900, 0]), pads=[1, 1, 1, 1])
    matrix = rng.integers(0, 256, (6, 4), np.uint8)
    check("QLinearMatMul", 11, x, *ours, matrix, *each, *theirs)
    check("MatMulInteger", 11, x, matrix, ours[1], np.uint8([1, 2, 3, 4]), dtype=onnx.TensorProto.INT32)


@pytest.mark.parametrize("x_kind", [np.uint8, np.int8])
@pytest.mark.parametrize("weight_kind", [np.uint8, np.int8])
def test_integer_products_are_exact(tmp_path, x_kind, weight_kind):
    """Against PyTorch in f64, since ONNX Runtime's own sums saturate on some processors."""

    def drawn(kind, *shape):
        limits = np.iinfo(kind)
        return rng.choice(np.r_[limits.min : limits.max, [limits.max] * 200], shape).astype(kind)

    def run(operator, x, weight, zero_shape, reference, **attributes):
        zeros = [drawn(x_kind), drawn(weight_kind, *zero_shape)]
        middle = np.full(zero_shape, 128 * (weight_kind == np.uint8), weight_kind)
        for given in ([], zeros, [zeros[0], middle]):
            a, b = given or (0, 0)
            path = save_node(
                tmp_path,
                operator,
                11,
                x,
                weight,
                *(z.squeeze() if z.ndim else z for z in given),
                dtype=onnx.TensorProto.INT32,
                **attributes,
            )
            expected = reference(torch.tensor(x.astype(float) - a), torch.tensor(weight.astype(float) - b))
            np.testing.assert_array_equal(
                td.OnnxModel(path)(x)[0].numpy(), expected.int().numpy(), strict=True
            )

    for rows, depth, columns in [((), 1, 3), ((2, 7), 37, 50), ((29,), 1100, 16), ((300,), 9001, 70)]:
        x, weight = drawn(x_kind, *rows, depth), drawn(weight_kind, depth, columns)
        run("MatMulInteger", x, weight, (columns,), torch.matmul)
    for groups, padding in product([1, 2, 6], [0, 1]):
        x, weight = drawn(x_kind, 2, 6, 9, 8), drawn(weight_kind, 6, 6 // groups, 3, 3)
        reference = partial(torch.conv2d, stride=(2, 1), padding=padding, groups=groups)
        run(
            "ConvInteger",
            x,
            weight,
            (6, 1, 1, 1),
            reference,
            group=groups,
            pads=[padding] * 4,
            strides=[2, 1],
        )


class Branches(torch.nn.Module):
    """Its values are read by several layers, each of which would have them in another layout."""

    def __init__(self):
        super().__init__()
        conv = torch.nn.Conv2d
        self.stem, self.near, self.far = conv(3, 16, 5, 2, 2), conv(16, 16, 3, 1, 1), conv(16, 16, 3, 1, 2, 2)
        self.depthwise, self.mix, self.skip = (
            conv(32, 32, 3, 1, 1, groups=32),
            conv(32, 8, 1),
            conv(16, 8, 1, 2),
        )
        self.norm, self.up = torch.nn.BatchNorm2d(8), torch.nn.ConvTranspose2d(8, 2, 2, 2)

    def forward(self, x):
        x = self.stem(x).relu()
        y = torch.cat([self.near(x) + x, self.far(x).sigmoid()], 1)
        y = torch.max_pool2d(self.mix(self.depthwise(y).clamp(0, 6)), 3, 2, 1)
        return self.up(self.norm(y + self.skip(x))), x[:, 1:3, ::2].mean((2, 3))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_network_of_branches(tmp_path):
    torch.manual_seed(0)
    x, path = floats(2, 3, 21, 18), tmp_path / "model.onnx"
    torch.onnx.export(Branches().eval(), (torch.tensor(x),), path, dynamo=False)
    assert_agree(path, [x])
