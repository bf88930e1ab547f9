"""`--static-cache`: a text decoded step by step with one static model, against the original's growing cache."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import sanitize

import polyfix

BARE = (Path(__file__).parents[2] / "examples/decoder.onnxtxt").read_text()
POSITIONS = "positions = Range(start, end, one)\n    column = Unsqueeze(positions, last)"
DRIFT = "times = Cast<to=1>(column)\n    drift = Mul(times, rate)"
TABLE = (
    "float[8,2] table = {0,0, 0.1,0.3, -0.2,0.1, 0.4,0, 0,-0.4, 0.3,0.3, -0.1,-0.3, 0.2,-0.2}, int64[1] first = {0}, "
)


def changed(*pairs, text=BARE):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


CAUSAL = changed(
    ("int64 one", "int64 zero = {0}, float hidden_score = {-1e9}, int64 one"),
    (
        "weights = Softmax(scores)",
        """slots = Range(zero, end, one)  later = Greater(slots, column)  bias = Cast<to=1>(later)
        low = Mul(bias, hidden_score)  seen = Add(scores, low)  weights = Softmax(seen)""",
    ),
)
WITH_INPUTS = changed(
    ("input_ids, ", "input_ids, int64[batch,total] attention_mask, int64[batch,tokens] position_ids, "),
    ("int64 one", "int64[1] third = {2}, float unit = {1}, float huge = {1e4}, int64 one"),
    (POSITIONS, "column = Unsqueeze(position_ids, third)"),
    (
        "weights = Softmax(scores)",
        """rows = Unsqueeze(attention_mask, last)  shown = Cast<to=1>(rows)  gone = Sub(shown, unit)
        low = Mul(gone, huge)  seen = Add(scores, low)  weights = Softmax(seen)""",
    ),
)
EXPORTS = {
    "bare": BARE,
    "causal": CAUSAL,
    "table": changed(("<float[4,2]", f"<{TABLE}float[4,2]"), (DRIFT, "drift = Gather(table, positions)")),
    "sliced table": changed(
        ("<float[4,2]", f"<{TABLE}float[4,2]"),
        (DRIFT, "from = Unsqueeze(start, first)  to = Unsqueeze(end, first)  drift = Slice(table, from, to, first)"),
    ),
    "with inputs": WITH_INPUTS,
    "window": changed(
        ("float[batch,total,2] keys", "float[batch,kept,2] recent"),
        ("int64 one", "int64[1] window = {-7}, int64[1] all = {9223372036854775807}, int64 one"),
        ("weights = ", "recent = Slice(keys, window, all, last)  weights = "),
    ),
}


def fix(text, **options):
    options = {"target": "qnn-htp", "check": "none", "static_cache": 8} | options
    return polyfix.fix(onnx.parser.parse_model(text), **options)


def decode(model, text, *, slots=None):
    """The outputs of each step. `slots` is the length of a static cache."""
    session, outputs = onnxruntime.InferenceSession(model.SerializeToString()), []
    cache, tokens = np.zeros((1, slots or 0, 2), np.float32), text.shape[1]
    for step, ids in enumerate(text):
        past, length = step * tokens, cache.shape[1] + tokens
        feed = {"input_ids": ids[None], "past_keys": cache, "position_ids": past + np.arange(tokens)[None]}
        feed["attention_mask"] = (np.arange(length) >= length - past - tokens).astype(np.int64)[None]
        hidden, cache = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
        assert slots in (None, cache.shape[1])
        outputs.append(hidden)
    return np.array(outputs)


@pytest.mark.parametrize(("export", "tokens"), [*((name, 1) for name in EXPORTS), ("causal", 2), ("sliced table", 4)])
def test_one_graph_serves_every_step(export, tokens):
    result = fix(EXPORTS[export], input_shapes={"input_ids": [1, tokens]} if tokens > 1 else {})
    assert result.report.ok
    text = np.array([2, 0, 3, 1, 1, 2, 0, 3]).reshape(-1, tokens)
    wanted = decode(onnx.parser.parse_model(EXPORTS[export]), text)
    np.testing.assert_allclose(decode(result.model, text, slots=8 - tokens), wanted, atol=1e-5)


def test_an_export_of_one_length_needs_its_mask_and_positions():
    static = [("batch,past,2", "1,7,2"), ("batch,tokens", "1,1"), ("batch,total", "1,8")]
    text = np.array([[2], [0], [3]])
    wanted = decode(onnx.parser.parse_model(WITH_INPUTS), text)
    np.testing.assert_allclose(decode(fix(changed(*static, text=WITH_INPUTS)).model, text, slots=7), wanted, atol=1e-5)
    with pytest.raises(polyfix.PolyfixError, match="cannot leave slots empty"):
        fix(changed(*static))
    with pytest.raises(polyfix.PolyfixError, match="needs 16 along axis 1 of 'attention_mask', which has 8"):
        fix(changed(*static, text=WITH_INPUTS), static_cache=16)


def test_a_model_that_sees_the_empty_slots_writes_nothing(tmp_path):
    text = changed(("hidden = MatMul(weights, keys)", "hidden = ReduceMean<axes=[1]>(keys)"))
    with pytest.raises(polyfix.PolyfixError, match="does not decode as the original does: after 0 tokens"):
        fix(text, output=tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_the_given_data_is_for_the_original():
    step = {"input_ids": [[1]], "past_keys": np.full((1, 3, 2), 7, np.float32)}
    report = fix(BARE, data=step).report
    assert "in 1 given step" in report.checks[0].detail
    assert max(each.high for each in report.ranges if each.input == "past_keys") == 7
    with pytest.raises(polyfix.PolyfixError, match="must be single steps"):
        fix(BARE, data=step | {"input_ids": [[1, 2]]})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (changed((", float[batch,total,2] keys", "")), {}, "finds no cache"),
        (EXPORTS["table"], {"static_cache": 9}, "lower --static-cache"),
        (EXPORTS["window"], {"static_cache": 9}, "its sliding window"),
        (BARE, {"static_cache": 0}, "from 2 on"),
        (BARE, {"input_shapes": {"input_ids": [1, 8]}}, "no room"),
        (changed(("input_ids, ", "input_ids, float[batch,frames,2] audio, ")), {}, r"'audio:\[1,N,2\]'"),
    ],
)
def test_bad_requests_are_named(text, options, message):
    with pytest.raises(polyfix.PolyfixError, match=message):
        fix(text, **options)


def test_it_goes_with_split_and_the_simulator(tmp_path):
    text = changed(("hidden = MatMul(weights, keys)", "m = MatMul(weights, keys)  t = Tanh(m)  hidden = Acos(t)"))
    onnx.save(onnx.parser.parse_model(text), tmp_path / "in.onnx")
    done = sanitize(tmp_path / "in.onnx", tmp_path / "m.onnx", "--target", "qnn-htp", "--static-cache", 8, "--split")
    assert done.status == 0 and "Behind the simulator, the relative error" in done.text
    assert [node.op_type for node in onnx.load(tmp_path / "m.cpu.onnx").graph.node] == ["Acos"]


ATTENTION = """<ir_version: 11, opset_import: ["": 23]>
    main (float[1,1,1,4] x, float[1,1,P,4] past_k, float[1,1,P,4] past_v, bool[1,T] mask)
    => (float[1,1,1,4] y, float[1,1,T,4] k, float[1,1,T,4] v) { y, k, v = Attention(x, x, x, mask, past_k, past_v) }"""


def test_the_caches_of_a_standard_attention_keep_their_shape():
    result = fix(ATTENTION, target="trt11.2")
    assert result.report.ok and result.report.checks[0].detail.startswith("Equal to the original")
    ports = [*result.model.graph.input[1:3], *result.model.graph.output[1:]]
    assert {tuple(dim.dim_value for dim in port.type.tensor_type.shape.dim) for port in ports} == {(1, 1, 7, 4)}


def test_empty_slots_that_nothing_hides_are_not_taken_on_trust():
    text = changed(("hidden = MatMul(weights, keys)", "hidden = ReduceMean<axes=[1]>(keys)"), ("Softmax", "Relu"))
    with pytest.raises(polyfix.PolyfixError, match="no place for a mask"):
        fix(text, verify=False)
