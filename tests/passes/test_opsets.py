import onnx
import onnx_ir as ir
import pytest
from dice import check, drawn
from harness import Case, assert_same_outputs, fixed_in, parse, prepare, rule_tests, sample_feeds
from models.htp import unary

from polyfix.passes.opsets import move_to

GRID = '(float[B,2,5,5] x, float[B,3,3,2] g) => (float[B,2,3,3] y) { y = GridSample<mode="linear">(x, g) }'
TOP = {"scopes": ["top"]}
X = "(float[B,2,4,4] x) => (float[?,?,?,?] y)"

CASES = [
    Case("name-mode-bicubic", GRID.replace("linear", "cubic"), GRID, target="trt10.3", opset=20, **TOP),
    fixed_in("trt10.0", "trt8.6", "lower-opset", f"{X} {{ y = ReduceMean(x) }}", opset=20),
    fixed_in(
        "trt10.0", "trt8.6", "axes-as-attributes", f"{X} <int64[1] a = {{2}}> {{ y = ReduceMean(x, a) }}", opset=20
    ),
    Case(
        "raise-opset",
        f"{X} {{ u = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(x) y = Clip<min=-0.5, max=0.5>(u) }}",
        {"target": "trt8.6"},
        target="trt10.3",
        opset=7,
        scopes=["top"],
    ),
    unary("raise-opset", "float", "8", "Clip<min=0.0, max=6.0>(x)", opset=9),
]
test_rule = rule_tests(CASES)


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


# Each makes `?` from `@`, both of rank 4, as opsets 7 to 9 have it.
OLD_STEPS = [
    "? = Clip<min=-0.5>(@)",
    "? = Softmax<axis=2>(@)",
    "? = LogSoftmax(@)",
    "? = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5>(@)",
    "? = Slice<starts=[1], ends=[99], axes=[3]>(@)",
    "? = ReduceSum<axes=[1]>(@)",
    "? = ReduceMax<axes=[2]>(@)",
    "?t = Unsqueeze<axes=[1]>(@) ? = Squeeze<axes=[1]>(?t)",
    "?t = Concat<axis=1>(@, @) ?, ?u = Split<axis=1>(?t)",
    "?, ?i = TopK<k=1, axis=1>(@)",
    "? = Dropout<ratio=0.3>(@)",
]
# And as opsets 18 and later have it.
NEW_STEPS = [
    "? = ReduceL2(@, last)",
    "? = ReduceMin(@)",
    "? = ReduceMean<noop_with_empty_axes=1>(@, last)",
    "? = LpPool<kernel_shape=[1, 1], dilations=[1, 1]>(@)",
    '? = Pad(@, pads, "", last)',
    "?t = Concat<axis=1>(@, @) ?, ?u = Split<axis=1, num_outputs=2>(?t)",
    "? = Mish(@)",
    "?t = Cast<to=10>(@) ? = CastLike(?t, @)",
    '? = Resize<axes=[3]>(@, "", twice)',
    "? = MaxPool<kernel_shape=[1, 1]>(@)",
]


def chain(steps, opset, constants=""):
    nodes = " ".join(step.replace("@", f"v{i}").replace("?", f"v{i + 1}") for i, step in enumerate(steps))
    return parse(f"(float[B,2,4,8] v0) => (float[?,?,?,?] v{len(steps)}) {constants} {{ {nodes} }}", opset)


@drawn(25)
def test_any_old_model_moves_up(dice):
    steps = [dice.pick(*OLD_STEPS) for _ in range(dice.number(1, 4))]
    old = dice.number(7, 9)
    new = dice.number(10, 24)
    model = chain(steps, old)
    work = prepare(model).work
    work.learn()
    assert list(move_to(work, new))
    moved = ir.to_proto(work.model)
    onnx.checker.check_model(moved, full_check=True)
    assert opset_of(moved) == new
    assert_same_outputs(model, moved, sample_feeds(work)[1])


@drawn(25)
def test_any_new_model_moves_down(dice):
    steps = [dice.pick(*NEW_STEPS) for _ in range(dice.number(1, 4))]
    opset = dice.number(18, 24)
    model = chain(steps, opset, "<int64[1] last = {3}, int64[2] pads = {1, 2}, float[1] twice = {2}>")
    fixed = check(None, model, target="trt8.6").model
    assert (opset_of(fixed), fixed.ir_version) == (17, 8)


def test_a_fix_raises_the_opset_no_further_than_it_needs():
    result = check(None, parse("(int16[B] x) => (int16[B] y) { y = Abs(x) }", 9), target="trt-rtx")
    assert opset_of(result.model) == 10


def test_a_function_that_the_move_leaves_alone_stays_a_call():
    model = parse(
        """<ir_version: 10, opset_import: ["": 22, "my": 1]> main (float[B] x) => (float[B] y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 22]> F (v) => (r) { r = Elu(v) }"""
    )
    result = check(None, model, target="trt10.3")
    assert (result.operators, opset_of(result.model), opset_of(result.model.functions[0])) == (["F"], 20, 20)


@pytest.mark.parametrize(
    "node",
    ["MaxPool<kernel_shape=[1, 1], strides=[2, 2], ceil_mode=1>(x)", 'Pad<mode="wrap">(x, pads)'],
)
def test_a_node_without_an_older_equal_keeps_the_opset(node):
    model = parse(f"{X} <int64[8] pads = {{0, 0, 0, 1, 0, 0, 0, 1}}> {{ y = {node} }}", 22)
    work = prepare(model).work
    work.learn()
    assert list(move_to(work, 17)) == []
    assert work.opset == 22


def test_a_default_that_changed_is_not_left_to_an_older_parser():
    model = parse("(int64 n) => (float[?] y) { y = HammingWindow(n) }", 29)
    result = check(None, model, target="trt10.15", reference=True, value_ranges={"n": (3, 9)})
    assert "HammingWindow" not in result.operators


def test_the_type_of_a_quantizer_becomes_its_zero_point():
    text = """(float[B,2] x) => (float[B,2] y) <float s = {0.01}>
    { q = QuantizeLinear<output_dtype=3, saturate=0>(x, s) y = DequantizeLinear(q, s) }"""
    assert check(None, parse(text, 21), target="trt8.6").work.opset == 17
