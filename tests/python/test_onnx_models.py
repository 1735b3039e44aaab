"""Whole models, against onnxruntime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from hotforge.onnx import InferenceSession, SessionOptions
from onnx_helpers import assert_same, peer


@pytest.mark.parametrize("name", onnx_models.LIGHT)
def test_light_model(name):
    model = onnx_models.light_model(name)
    feed = onnx_models.light_feed(model)
    # A softmax would hide all but the largest logits, so they are compared too.
    if model.graph.node[-1].op_type == "Softmax":
        model.graph.output.add(name=model.graph.node[-1].input[0])
    data = model.SerializeToString()
    del model
    got, expected = InferenceSession(data).run(None, feed), peer(data).run(None, feed)
    assert expected[-1].std() > 0.1
    assert_same(got[-1:], expected[-1:], 1e-5)
    assert_same(got, expected, 1e-4)


def test_minilm():
    path = onnx_models.minilm_path()
    ours, theirs = InferenceSession(path), peer(path)
    alone = InferenceSession(path, SessionOptions(intra_op_num_threads=1))
    for batch, length in [(1, 1), (1, 7), (1, 128), (2, 33), (8, 16), (3, 100), (1, 512), (1, 7)]:
        feed = onnx_models.minilm_feed(batch, length)
        got = ours.run(None, feed)
        assert_same(got, theirs.run(None, feed))
        np.testing.assert_array_equal(got[0], alone.run(None, feed)[0])


def test_specialisations_share_the_weights():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    session = InferenceSession(onnx_models.minilm_path())
    session.run(None, onnx_models.minilm_feed(1, 40))
    before = resident_bytes()
    for length in range(20, 40):
        session.run(None, onnx_models.minilm_feed(1, length))
    # Twenty copies of the packed matrices would take 850 MB.
    assert resident_bytes() - before < 150e6


def test_the_example_ranks_sentences():
    script = Path(__file__).parents[2] / "examples/embed_sentences.py"
    sentences = ["A dog barks.", "Interest rates rose again.", "The puppy is making noise."]
    lines = subprocess.check_output([sys.executable, script, *sentences], text=True).splitlines()
    assert lines[1].endswith("The puppy is making noise.")
