from dice import check, drawn, one_node
from harness import Case, fixed_in, rule_tests
from models.htp import htp
from models.htp import unary as htp_unary
from models.unary import unary

LAYER_NORM = "(float[B,3,4] x, float[3,4] s) => (float[B,3,4] y{}) {{ y{} = LayerNormalization<axis=1>(x, s) }}"
BATCH_NORM = """(float[B,2,3] x) => (float[B,2,3] y{}) <float[2] s = {{2, 3}}, float[2] b = {{1, 0}}>
    {{ y{} = BatchNormalization<training_mode={}>(x, s, b, b, s) }}"""
GROUP_NORM = "(float[{0}] x, float[4] s) => (float[{0}] y) {{ y = GroupNormalization<num_groups=2>(x, s, s) }}"
ONCE = {"scopes": ["top"], "reference": True}

CASES = [
    Case(
        "decompose-lp-normalization",
        unary("LpNormalization<p=3>"),
        unary("LpNormalization"),
        reference=True,
        scopes=["top", "if", "function"],
        builds=["top"],
    ),
    Case(
        "group-norm-as-instance-norm",
        GROUP_NORM.format("B,4,T,3"),
        {"target": "trt10.9"},
        target="trt10.8",
        opset=21,
        builds=["top"],
    ),
    Case("group-norm-as-instance-norm", GROUP_NORM.format("B,4"), GROUP_NORM.format("B,4,T"), "rank", opset=21, **ONCE),
    Case(
        "split-layer-norm-statistics",
        LAYER_NORM.format(", float[B,1,1] m, float[B,1,1] r", ", m, r"),
        LAYER_NORM.format("", ""),
        options={"value_ranges": {"x": (9, 11)}},
        builds=["top"],
    ),
    Case(
        "decompose-training-batch-norm",
        BATCH_NORM.format(", float[2] m, float[2] v", ", m, v", 1),
        BATCH_NORM.format("", "", 0),
        scopes=["top", "function"],
        builds=["top"],
    ),
    fixed_in(
        "trt8.6",
        "trt8.5",
        "decompose-layer-norm",
        "(float[B,3,4] x, float[3,4] s) => (float[B,3,4] y) { y = LayerNormalization<axis=1>(x, s, s) }",
    ),
    fixed_in(
        "trt10.0",
        "trt8.6",
        "decompose-instance-norm",
        "(float[B,3,4] x, float[3] s) => (float[B,3,4] y) { y = InstanceNormalization(x, s, s) }",
    ),
    htp_unary("merge-spatial-axes", "float", "2,2,3,4,4", "BatchNormalization(x, s, s, s, s)", "float[2] s = {1,2}"),
    htp_unary(
        "merge-spatial-axes", "float", "2,2,3,4,4", "InstanceNormalization(x, s, s)", "float[2] s = {1,2}", id="each"
    ),
    htp(
        "decompose-batch-norm",
        "(float[3,2] x, float[2] s) => (float[3,2] y) <float[2] v = {1,2}> { y = BatchNormalization(x, s, s, s, v) }",
    ),
]
test_rule = rule_tests(CASES)


@drawn(6)
def test_layer_norm_without_the_operator(dice):
    x, axis = dice.floats([2, 3, 8], dtype=dice.pick("float32", "float16")), dice.number(-3, 2)
    weights = [dice.floats(x.shape[axis:], dtype=x.dtype) for _ in range(dice.number(1, 2))]
    model, feed = one_node("LayerNormalization", [x, *weights], opset=17, axis=axis, outputs=dice.pick(1, 3))
    check("decompose-layer-norm", model, feed, target="trt8.5")
