"""The node tests of the `onnx` package. None is skipped: a case within docs/onnx.md must pass, and
any other must pass or be refused as unsupported."""

import re
import warnings
from contextlib import suppress

import numpy as np
import onnx
import pytest
import tensord
from conftest import ROOT
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

TABLE = (ROOT / "docs/onnx.md").read_text().split("| Kind | Operators |")[1].split("\n\n")[0]
ROWS = [row for row in TABLE.splitlines()[2:] if "com.microsoft" not in row]
OPERATORS = {name for row in ROWS for name in row.split("|")[2].split()}
COMPUTED = {T.FLOAT, T.DOUBLE, T.INT64, T.INT32, T.BOOL}
CARRIED = COMPUTED | {T.FLOAT16, T.UINT8, T.INT8, T.INT16, T.UINT16}
TAKES_NARROW = re.compile("^Cast|uantize|Integer|QLinear")
FIRST_OPSET = 7

# What docs/onnx.md lists under "What does not", for operators that otherwise load.
UNSUPPORTED = re.compile("training|tf_crop_and_resize|scan_sum")
# The expected outputs of these are random, or hold what neither ONNX's text nor its runtime gives.
NO_RIGHT_ANSWER = re.compile(
    "bernoulli|random|training_dropout"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)


def dtypes_of(model):
    return {port.type.tensor_type.elem_type for port in [*model.graph.input, *model.graph.output]}


def is_required(case):
    first, *others = case.model.graph.node
    return (
        not others
        and not first.domain
        and first.op_type in OPERATORS
        and dtypes_of(case.model) <= (CARRIED if TAKES_NARROW.search(first.op_type) else COMPUTED)
        and not UNSUPPORTED.search(case.name)
    )


with warnings.catch_warnings(action="ignore"):
    CASES = [case for case in collect_testcases() if not NO_RIGHT_ANSWER.search(case.name)]
REQUIRED = [case for case in CASES if is_required(case)]
OTHERS = [case for case in CASES if not is_required(case)]


def arrays_by_name(ports, tensors):
    return {
        port.name: numpy_helper.to_array(tensor) if isinstance(tensor, T) else np.asarray(tensor)
        for port, tensor in zip(ports, tensors, strict=True)
    }


def prepared(case):
    """Returns the model and its inputs, all of which are fed."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = arrays_by_name(model.graph.input, case.data_sets[0][0])
    if is_required(case) and model.opset_import[0].version < FIRST_OPSET:
        model.opset_import[0].CopyFrom(helper.make_opsetid("", FIRST_OPSET))
    return model, inputs


def check(client, case):
    if not dtypes_of(case.model) <= CARRIED:
        client.load(case.model.SerializeToString(), "case")
        pytest.fail("a model with such ports has loaded")
    model, inputs = prepared(case)
    got = client.load(model.SerializeToString(), "case")(inputs)
    expected = arrays_by_name(model.graph.output, case.data_sets[0][1])
    assert list(got) == list(expected)
    for name, value in expected.items():
        assert (got[name].dtype, got[name].shape) == (value.dtype, value.shape), name
        if value.dtype.kind == "f":
            share = 2e-3 if value.dtype == np.float16 else 1e-5
            slack = max(case.atol, share * float(np.abs(value[np.isfinite(value)]).max(initial=0)))
            np.testing.assert_allclose(got[name], value, case.rtol, slack, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], value, err_msg=name)


def test_every_supported_operator_has_a_required_case():
    with_answers = {name for name in OPERATORS if not NO_RIGHT_ANSWER.search(name.lower())}
    assert {case.model.graph.node[0].op_type for case in REQUIRED} == with_answers


@pytest.mark.parametrize("case", REQUIRED, ids=lambda case: case.name)
def test_supported(local, case):
    check(local, case)


@pytest.mark.parametrize("case", OTHERS, ids=lambda case: case.name)
def test_right_or_refused(local, case):
    with suppress(tensord.Unsupported):
        check(local, case)
