import numpy as np
import onnx
import pytest
from harness import assert_same_outputs, parse, prepare, rewrite, rtx_errors, sample_feeds
from models.declarations import repaired
from polygraphy.backend.trt import Profile

PROFILE = {"profile": {"x": [[1, 4], [2, 5], [3, 7]]}}


def dims(port):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in port.type.tensor_type.shape.dim
    ]


@pytest.mark.parametrize(
    ("shape", "rule", "names"),
    [
        ('"?","?"', "name-dynamic-dimensions", ["x_dim0", "x_dim1"]),
        ('-1,"?"', "name-dynamic-dimensions", ["x_dim0", "x_dim1"]),
        ("N,N", "separate-dimension-names", ["N", "x_dim1"]),
    ],
)
def test_dimensions_that_differ_get_names_that_do(shape, rule, names):
    model = parse(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")
    result = repaired(model, rule, **PROFILE)
    assert dims(result.model.graph.input[0]) == names
    assert rtx_errors(result.model, result.work, *sample_feeds(prepare(model, **PROFILE).work)) == []


def test_a_name_shared_by_equal_dimensions_stays():
    model = parse("(float[N,N] x) => (float[N,N] y) { y = Relu(x) }")
    assert rewrite(model, profile={"x": [[1, 1], [2, 2], [3, 3]]}).fixes == []


def test_stale_declarations_are_corrected_and_true_ones_kept():
    model = parse("""(float[B,4] x) => (float[1,4,1] y) <float[1,4] a, int64[B,4] b, float[B,B] c, float[B,4] d> {
        a = Relu(x) b = Neg(a) c = Abs(b) d = Exp(c) y = Sin(d)
    }""")
    result = repaired(model, "correct-declared-shapes")
    assert [fix.node for fix in result.fixes] == ["a", "b", "c", "y"]
    graph = result.model.graph
    assert [dims(port) for port in (*graph.value_info, *graph.output)] == [
        [None, 4],
        [None, 4],
        ["B", 4],
        ["B", 4],
        [None, 4],
    ]


def test_unsorted_nodes_with_a_body_that_reads_a_later_value():
    model = parse("""(float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Neg(k) k = Abs(t) },
                   else_branch = b () => (float[2] q) { q = Exp(x) }>
        t = Relu(x)
    }""")
    assert repaired(model, "sort-nodes").operators[:2] == ["Relu", "If"]


def test_an_empty_attribute_is_dropped():
    text = "(float[1,1,5] x) => (float[1,1,4] y) <float[1,1,2] w = {1,2}> { y = Conv(x, w) }"
    model = parse(text)
    model.graph.node[0].attribute.add(name="dilations", type=onnx.AttributeProto.INTS)
    result = repaired(model, "drop-empty-attributes")
    assert not result.model.graph.node[0].attribute
    assert_same_outputs(parse(text), result.model, [{"x": np.ones((1, 1, 5), np.float32)}])


def test_a_missing_domain_is_imported():
    result = repaired(parse("(float[2] x) => (float[2] y) { y = acme.Warp(x) }"), "import-domains")
    assert {entry.domain: entry.version for entry in result.model.opset_import} == {"": 18, "acme": 1}


LOOP = """(float[2] x) => (float[2] y, float[2] z) <int64 n = {2}, bool go = {1}> {
    r = Relu(x) twin = Relu(x) z = Neg(r)
    y = Loop(n, go, x) <body = g (int64 i, bool c, float[2] r) => (bool d, float[2] o) {
        d = Identity(c) o = Add(r, %s)
    }>
}"""


def test_a_body_never_hides_what_a_fix_makes_it_read():
    result = repaired(parse(LOOP % "twin"), "rename-hiding-tensors")
    assert_same_outputs(parse(LOOP % "twin"), result.model, [{"x": np.array([-1, 2], np.float32)}])
    assert "rename-hiding-tensors" not in rewrite(parse(LOOP % "x")).rules


def test_nodes_of_one_name_are_told_apart():
    model = parse("(float[2] x) => (float[2] y) { [n] a = Neg(x) [n] b = Abs(a) [n_1] y = Exp(b) }")
    assert [node.name for node in repaired(model, "rename-duplicate-nodes").model.graph.node] == ["n", "n_2", "n_1"]


def test_the_metadata_of_a_tensor_in_an_attribute_is_written_once():
    model = parse("(float[1] x) => (float[1] y) { y = acme.Warp<by = float[1] {2}>(x) }")
    model.graph.node[0].attribute[0].t.metadata_props.add(key="k", value="v")
    assert rewrite(model).model.graph.node[0].attribute == model.graph.node[0].attribute


def test_a_name_that_moves_up_does_not_clash_with_a_body():
    model = parse("""(float[1,3] x, bool c) => (float[1,3] y, float[1,3] z) <int64[1] axis = {0}> {
        u = If(c) <then_branch = a () => (p) { p = Squeeze(x, axis) }, else_branch = b () => (q) { q = Neg(x) }>
        z = If(c) <then_branch = a () => (y) { y = Exp(x) }, else_branch = b () => (q) { q = Sin(x) }>
        y = Add(u, x)
    }""")
    assert [port.name for port in repaired(model, "rename-hiding-tensors").model.graph.output] == ["y", "z"]


def test_a_bodys_inputs_follow_an_overridden_shape():
    result = repaired(parse(LOOP % "x"), "correct-declared-shapes", input_shapes={"x": [3]})
    onnx.checker.check_model(result.model, full_check=True)


@pytest.mark.parametrize(("kind", "operator"), [("float", "Mish"), ("double", "Neg"), ("int16", "Neg")])
def test_an_output_keeps_a_name_that_an_earlier_body_has_too(kind, operator):
    model = parse(f"""({kind}[2] x, bool c) => ({kind}[2] y) {{
        z = If(c) <then_branch = a () => (y) {{ y = Abs(x) }}, else_branch = b () => (q) {{ q = Neg(x) }}>
        y = {operator}(z)
    }}""")
    result = rewrite(model, "trt8.6")
    onnx.checker.check_model(result.model)
    assert result.fixes
    assert [port.name for port in result.model.graph.output] == ["y"]


@pytest.mark.parametrize(
    "profile", [{"x": np.array(PROFILE["profile"]["x"])}, Profile().add("x", (1, 4), (2, 5), (3, 7))]
)
def test_a_profile_of_arrays_or_from_polygraphy(profile):
    model = parse("(float[N,N] x) => (float[N,N] y) { y = Relu(x) }")
    assert prepare(model, profile=profile).work.profiles == [{"x": ((1, 4), (2, 5), (3, 7))}]


def test_a_model_of_calls_alone_gets_the_standard_opset():
    model = parse("""<ir_version: 10, opset_import: ["f": 1]> main (float[2] x) => (float[2] y) { y = f.F(x) }
        <domain: "f", opset_import: ["": 18]> F (a) => (b) { k = Shape(a) b = Reshape(a, k) }""")
    assert {entry.domain: entry.version for entry in repaired(model, "import-domains").model.opset_import}[""] == 18
