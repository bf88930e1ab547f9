import onnx_ir as ir
import pytest
from harness import parse, prepare

from polyfix.facts import Inference, symbolic
from polyfix.facts.data_sizes import DataSizes
from polyfix.ir import profile

NUMBERS = """<int64[1] zero={0}, int64[1] one={1}, int64[1] three={3}, int64[1] thousand={1000}, int64[1] flat={-1},
    float[2] by={1,1.7}, float short={800}, float long={1333}, int64 z={0}, bool yes={1}>"""
ROWS = "lead = ReduceMax<keepdims=0>(x, one) found = NonZero(lead) at = Squeeze(found, zero) rows = Gather(x, at)"
SCALED = """size = Shape(x) a = ReduceMin(size) b = ReduceMax(size) af = Cast<to=1>(a) bf = Cast<to=1>(b)
    up = Div(short, af) inverse = Reciprocal(%s) cap = Mul(inverse, long) scale = Min(up, cap)
    w = Shape<start=1>(x) wf = Cast<to=1>(w) new = Mul(wf, scale) n = Cast<to=7>(new) y = ConstantOfShape(n)"""


def model(nodes):
    return parse(f"(float[H,W] x) => (float[] y) {NUMBERS} {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "follows"),
    [
        (f"{ROWS} y = Neg(rows)", [True, False]),
        (f"{ROWS} y = Resize(rows, , by)", [True, False]),
        (f"{ROWS} s = Shape<start=1>(rows) y = ConstantOfShape(s)", [False]),
        (f"{ROWS} s = Shape<end=1>(rows) f = Cast<to=1>(s) r = Sqrt(f) n = Cast<to=7>(r) y = Expand(long, n)", [True]),
        ("t = ReduceSum(x) n = Cast<to=7>(t) end = Reshape(n, one) y = Slice(x, zero, end, one)", [False, True]),
        (SCALED % "bf", [False]),
    ],
)
def test_which_axes_follow_the_data(nodes, follows):
    sizes = DataSizes.of(loaded := ir.from_proto(model(nodes)))
    assert list(map(sizes.follows_data, sizes.facts[loaded.graph.outputs[0]].dims)) == follows


@pytest.mark.parametrize(
    ("nodes", "least", "most"),
    [
        (
            f"{ROWS} r = Slice(rows, zero, thousand) s = Shape<end=1>(r) t = Mul(s, three) n = Add(t, one) "
            "y = ConstantOfShape(n)",
            3001,
            3001,
        ),
        (SCALED % "bf", 1333, 1334),
        (SCALED % "af", 6400, 6401),
    ],
)
def test_a_bound_survives_arithmetic(nodes, least, most):
    work = prepare(model(nodes), profile={"x": [[240, 320], [480, 640], [1080, 1920]]}).work
    facts = Inference(work.model, profile.hull(work.profiles, work.model.graph))
    assert least <= symbolic.bounds(facts[work.model.graph.outputs[0]].dims[0])[1] <= most
