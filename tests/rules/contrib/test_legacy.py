import pytest
from dice import check
from harness import parse, rewrite

IMAGE = "(float[B,2,4,4] x) => (float[?,?,?,?] y) <float[4] g = {0.5,-1,2,1}, int32[1,1] at = {0}, int64[1] n = {-1}>"


@pytest.mark.parametrize(
    ("rule", "opset", "nodes"),
    [
        ("raise-opset", 11, "y = LayerNormalization<epsilon=0.01>(x, g, g)"),
        ("raise-opset", 8, "y = ThresholdedRelu<alpha=0.2>(x)"),
        ("adopt-standard-operator", 12, "y = com.microsoft.Trilu(x)"),
        ("adopt-standard-operator", 10, "y = com.microsoft.GatherND(x, at)"),
        ("adopt-standard-operator", 12, "t = Transpose<perm=[0,2,3,1]>(x) y = com.microsoft.GridSample(x, t)"),
        (
            "adopt-standard-operator",
            20,
            't = Transpose<perm=[0,2,3,1]>(x) y = com.microsoft.GridSample<mode="bilinear">(x, t)',
        ),
        ("expand-scaling", 8, "a = ImageScaler<scale=0.5, bias=[1.0,2.0]>(x) y = Affine<alpha=3.0, beta=-1.0>(a)"),
        (
            "expand-scaled-activation",
            8,
            "a = ScaledTanh<alpha=2.0, beta=0.5>(x) y = ParametricSoftplus<alpha=3.0, beta=1.5>(a)",
        ),
        ("crop-as-slice", 8, "a = Crop<border=[1,0,0,1]>(x) y = Crop<border=[0,1,0,0], scale=[1,2]>(a)"),
        ("rename-dynamic-slice", 9, "s = Constant<value = int64[1] {1}>() y = DynamicSlice(x, s, n, n)"),
    ],
)
def test_it_becomes_standard_operators(rule, opset, nodes):
    model = parse(f"{IMAGE} {{ {nodes} }}", opset)
    check(None, model, target="trt10.3")
    assert rule in rewrite(model, "trt10.3").rules


def test_a_layout_for_one_cpu_names_the_optimizer_level():
    text = """<ir_version: 8, opset_import: ["": 17, "com.microsoft.nchwc": 1]>
    main (float[1,8,2,2] x) => (float[1,8,2,2] y) { y = com.microsoft.nchwc.ReorderInput(x) }"""
    (blocker,) = rewrite(parse(text)).blockers
    assert "ORT_ENABLE_EXTENDED" in blocker.advice


def test_a_layer_norm_ahead_of_its_opset_is_spelled_out_where_the_target_has_none():
    check("decompose-layer-norm", parse(f"{IMAGE} {{ y = LayerNormalization(x, g, g) }}", 11), target="trt8.5")
