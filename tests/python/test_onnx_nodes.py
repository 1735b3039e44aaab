"""The node cases of the onnx package, judged as its own runner judges them."""

import collections
import re
import unittest
import warnings
from pathlib import Path

import hotforge.onnx.backend
import numpy as np
import onnx
import onnx.backend.test
import pytest
from hotforge.onnx import InferenceSession
from onnx.backend.test.loader import load_model_tests
from onnx_helpers import assert_same, peer

REFUSED = Path(__file__).with_name("onnx_refused_cases.txt")


def is_random(case):
    return "bernoulli" in case.name or ("training_dropout" in case.name and "zero_ratio" not in case.name)


def value_of(given):
    """An array, a list of arrays, or None."""
    if isinstance(given, list):
        return [value_of(item) for item in given]
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    return None if given is None else np.asarray(given)


def spread(values):
    """The runner cannot compare the scalars in a sequence, so a sequence becomes its length and its items."""
    for value in values:
        yield from [np.array(len(value)), *value] if isinstance(value, list) else [value]


def feed_of(case, inputs):
    return {port.name: value for port, value in zip(case.model.graph.input, value_of(list(inputs)), strict=True)}


def judge(make_session, refusal, case):
    for inputs, outputs in case.data_sets:
        try:
            got = make_session(case.model.SerializeToString()).run(None, feed_of(case, inputs))
        except refusal:
            return "refused"
        try:
            expected = list(spread(value_of(list(outputs))))
            onnx.backend.test.BackendTest.assert_similar_outputs(expected, list(spread(got)), case.rtol, case.atol)
        except AssertionError:
            return "wrong"
    return "passed"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if not is_random(case)]


def is_in_doubt(case):
    """Where onnxruntime misses the expected values too, and hotforge gives what it gives, the specification decides.

    An expanded LogSoftmax is Log(ReduceSum(Exp(x))), whose sum of 1 and a tiny term is 1 in the type given. AveragePool
    divides by the number of elements and pads, and the places past the pads are neither.
    """
    if not re.match(r"test_(logsoftmax_small_.*_expanded|averagepool_.*pad_is_1_ceil_mode_is_True)", case.name):
        return False
    data, feed = case.model.SerializeToString(), feed_of(case, case.data_sets[0][0])
    assert_same(InferenceSession(data).run(None, feed), peer(data).run(None, feed), 1e-6, case.name)
    return True


def test_node_cases(cases):
    ours = {case.name: judge(InferenceSession, NotImplementedError, case) for case in cases}
    theirs = {case.name: judge(peer, Exception, case) for case in cases}
    print(f"hotforge: {collections.Counter(ours.values())}\nonnxruntime: {collections.Counter(theirs.values())}")
    wrong = [case for case in cases if ours[case.name] == "wrong"]
    assert [case.name for case in wrong if theirs[case.name] != "wrong" or not is_in_doubt(case)] == []
    assert len(wrong) == 13
    assert sorted(name for name, verdict in ours.items() if verdict == "refused") == REFUSED.read_text().split()
    assert len(cases) == 2218


def test_the_backend_serves_the_runner(cases):
    runner = onnx.backend.test.BackendTest(hotforge.onnx.backend)
    runner.include(r"^test_(gemm_.*|top_k.*|loop11|cast_FLOAT_to_INT4|expand_shape_model\d|single_relu_model)_cpu$")
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.errors == result.failures == []
    assert result.testsRun - len(result.skipped) > 20


def test_the_backend_runs_one_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = hotforge.onnx.backend.run_node(node, [np.arange(4), np.array(2)])
    assert y.tolist() == [0, 1, 2, 2]
