from harness import Case, rule_tests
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
]
test_rule = rule_tests(CASES)
