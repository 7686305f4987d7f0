"""Element functions and windows against the ONNX backend's own cases, in both of their forms."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import treadle as td

# Making the cases of other ops overflows and divides by zero.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

OPS = {
    "Abs": td.abs,
    "Acos": td.arccos,
    "Acosh": td.arccosh,
    "Add": td.add,
    "Sub": td.subtract,
    "Mul": td.multiply,
    "Div": td.divide,
    "BlackmanWindow": td.blackman_window,
    "HannWindow": td.hann_window,
    "HammingWindow": td.hamming_window,
}


@pytest.fixture(scope="module")
def cases():
    return [case for case in collect_testcases() if len(case.model.graph.node) == 1]


def call_for(model, inputs):
    node = model.graph.node[0]
    if node.op_type == "Div" and inputs[0].dtype.kind != "f":
        return partial(td.truncate_divide, *inputs)
    if not node.op_type.endswith("Window"):
        return partial(OPS[node.op_type], *inputs)

    schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    attributes = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    options = {"symmetric": not attributes["periodic"].i}
    if node.op_type == "HammingWindow":  # early opsets have no attribute for it
        options["alpha"] = attributes["alpha"].f if "alpha" in attributes else 25 / 46
    return partial(OPS[node.op_type], int(inputs[0]), **options)


@pytest.mark.parametrize("op", OPS)
def test_an_op_gives_what_the_backend_cases_expect(op, cases):
    own = [case for case in cases if case.model.graph.node[0].op_type == op]
    assert own
    for case in own:
        for inputs, (expected,) in case.data_sets:
            call = call_for(case.model, inputs)
            for result in call(), call(out=td.from_dlpack(np.ones_like(expected))):
                np.testing.assert_allclose(
                    result.numpy(), expected, case.rtol, case.atol, err_msg=case.name, strict=True
                )
