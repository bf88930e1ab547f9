import numpy as np
import onnx
import pytest
from harness import assert_same_outputs, parse, prepare, rewrite, rtx_errors, sample_feeds

PROFILE = {"profile": {"x": [[1, 4], [2, 5], [3, 7]]}}


def dims(port):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in port.type.tensor_type.shape.dim
    ]


def repaired(model, rule, **options):
    result = rewrite(model, **options)
    assert rule in result.rules
    onnx.checker.check_model(result.model)
    assert rewrite(result.model, **options).fixes == []
    return result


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


def test_weights_of_ir_version_3_are_constants():
    model = parse("""<ir_version: 3, opset_import: ["": 9]>
        main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { n = Neg(w) y = Add(x, n) }""")
    result = repaired(model, "raise-ir-version")
    assert (result.operators, len(result.model.graph.input)) == (["Add"], 1)
