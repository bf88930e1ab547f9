"""`polygraphy check polyfix`: what it lists, and its exit status."""

import json

import onnx
import pytest
from command import FAST, polygraphy, saved
from harness import parse

import polyfix

STUCK = "c = acme.Mystery(b)"
MIXED = f"""<ir_version: 10, opset_import: ["": 18, "acme": 1]>
main (float[batch,4] x) => (float[batch,4] y) {{ [first] a = Mish(x) [second] b = Mish(a) [odd] {STUCK} y = Neg(c) }}"""
QUICK = {"check": "none", "verify": False}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(text, *flags):
    return polygraphy("check", "polyfix", saved(text, "m.onnx"), *flags)


def problems(model, **options):
    found = polyfix.diagnose(parse(model) if isinstance(model, str) else model, **options).diagnosis.problems
    return {(each.blocker.node, each.blocker.limit): each for each in found}


def test_a_clean_model_is_described_and_nothing_is_written(tmp_path):
    done = check("(float[batch,4] x) => (float[batch,4] y) { a = Relu(x) y = Relu(a) }", "--target", "trt-rtx")
    assert done.status == 0
    for said in ("IR 10, opset 18", "x: float[batch,4]  dynamic: batch", "Relu 2", "built an engine", "No blocker"):
        assert said in done.text
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_every_blocker_is_listed_with_whether_it_is_fixed():
    done = check(MIXED, "--target", "trt8.6", "--report", "r.json")
    assert done.status == 3
    for said in ("Mish 'first'", "Mish 'second'", "fixes this (decompose-mish)", "acme::Mystery 'odd'", "does NOT fix"):
        assert said in done.text
    assert "opsets 7 to 17; this model is outside" in done.text
    assert "3 blockers; polyfix fixes 2. Outputs not compared. Not confirmed by the compiler." in done.text
    with open("r.json") as file:
        report = json.load(file)
    assert report["status"] == "blocked"
    assert [each["fixed"] for each in report["diagnosis"]["problems"]] == [True, True, False]


def test_a_model_that_can_be_fixed_is_still_not_clean():
    assert check("(float[4] x) => (float[4] y) { y = Mish(x) }", "--target", "trt8.6", *FAST).status == 3


def test_an_opset_that_is_too_old_is_a_blocker():
    text = "(float[4] x) => (float[4] y) { y = Relu(x) }"
    assert problems(parse(text, 7), target="trt10.3", **QUICK)["", "old-opset"].fixed_by == ("raise-opset",)
    assert problems(parse(text, 9), target="trt10.3", **QUICK) == {}


def test_tidying_is_no_blocker():
    text = "(float[2] x) => (int64[1] y) { unused = Relu(x) s = Shape(x) y = Neg(s) }"
    assert check(text, *FAST).status == 0


def test_a_rule_that_is_off_is_named():
    found = problems(MIXED, target="trt8.6", disable=["decompose-mish", "expand-function"], **QUICK)
    assert not found["first", "missing-operator"].fixed
    assert "decompose-mish: it is off" in found["first", "missing-operator"].blocker.declined


def test_blockers_in_bodies_and_functions_are_found():
    text = """<ir_version: 10, opset_import: ["": 18, "local": 1, "acme": 1]>
    main (float[4] x, bool c) => (float[4] y) {
        [call] a = local.F(x)
        y = If(c) <then_branch = t () => (float[4] p) { [inner] p = acme.A(a) },
                   else_branch = e () => (float[4] q) { q = Neg(a) }>
    }
    <domain: "local", opset_import: ["": 18, "acme": 1]> F (i) => (o) { [deep] o = acme.B(i) }"""
    found = problems(text, target="trt10.8", **QUICK)
    assert {key: each.fixed for key, each in found.items()} == {
        ("inner", "missing-operator"): False,
        ("call/deep", "missing-operator"): False,
    }


def test_a_fix_that_changes_the_outputs_is_not_promised(own_rules):
    @polyfix.rule("Mish", order=-1000)
    def mish_as_relu(op, x):
        return op.Relu(x)

    report = polyfix.diagnose(parse("(float[8] x) => (float[8] y) { y = Mish(x) }"), target="trt8.6")
    assert [each.fixed for each in report.diagnosis.problems] == [False]
    assert report.diagnosis.problems[0].blocker.declined == ("mish-as-relu: the trial failed its checks",)
    assert "mish-as-relu" in report.error


def test_a_rewrite_that_leaves_a_blocker_is_a_reason_and_no_second_blocker(own_rules, own_limits):
    @polyfix.limit("Softplus")
    def no_softplus(node):
        """Softplus is missing."""
        return True

    text = "(float[4] x) => (float[4] y) { y = Mish(x) }"
    (problem,) = problems(text, target="trt8.6", disable=["expand-function"], **QUICK).values()
    assert (problem.blocker.operator, problem.fixed) == ("Mish", False)
    assert problem.blocker.declined == ("decompose-mish: it leaves Softplus. Softplus is missing.",)


def test_an_engine_disproves_the_tables(own_limits):
    @polyfix.limit("Relu")
    def imagined(node):
        """Not so."""
        return True

    text = "(float[4] x) => (float[4] y) { y = Relu(x) }"
    assert list(problems(text, target="trt-rtx", **QUICK)) == [("y", "imagined")]
    assert problems(text, target="trt-rtx", verify=False) == {}


def test_a_quantized_layer_shows_all_its_blockers_in_one_run():
    text = """(float[2,2] x) => (float[2,2] y)
    <int8[2,2] w = {1, 2, 3, 4}, uint8[2,2] table = {1, 2, 3, 4}, float scale = {0.5}, uint8 zero = {2}> {
        e = DequantizeLinear(table, scale, zero)
        h = Add(x, e)
        q, s, z = DynamicQuantizeLinear(h)
        m = MatMulInteger(q, w, z)
        f = Cast <to = 1> (m)
        y = Mul(f, s)
    }"""
    found = problems(text, target="trt-rtx", check="parse", verify=False).values()
    assert {each.blocker.operator for each in found} >= {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger"}


@pytest.mark.parametrize(
    ("name", "metadata", "doc", "source"),
    [
        ("odd", {}, "", ""),
        ("/encoder/layer.0/Mystery", {}, "", "encoder.layer.0"),
        ("/stage/stage.0/down/down.1/Mystery", {}, "", "stage.0.down.1"),
        ("odd", {}, "/env/site-packages/torch/nn/functional.py(9): f\n/src/net.py(41): forward\n", "/src/net.py:41"),
        (
            "odd",
            {
                "namespace": ": main.Net/block.norm: torch.nn.LayerNorm/layer_norm: aten.layer_norm.default",
                "pkg.torch.onnx.stack_trace": 'File "net.py", line 3, in forward\n    a()\n'
                '  File "block.py", line 7, in forward\n    b()\n'
                '  File "/env/site-packages/torch/nn/modules/normalization.py", line 217, in forward\n    c()',
            },
            "",
            "block.norm (LayerNorm) at block.py:7",
        ),
    ],
)
def test_the_source_is_what_the_export_recorded(name, metadata, doc, source):
    model = parse(MIXED)
    node = model.graph.node[2]
    node.name, node.doc_string = name, doc
    for key, value in metadata.items():
        node.metadata_props.add(key=key, value=value)
    assert problems(model, target="trt10.8", **QUICK)[name, "missing-operator"].blocker.source == source


def test_names_reach_the_terminal_as_text():
    model = parse(MIXED)
    model.graph.node[2].name = model.producer_name = "a\x1b[2Jb"
    onnx.save(model, "m.onnx")
    done = polygraphy("check", "polyfix", "m.onnx", *FAST)
    assert "\x1b[2J" not in done.text
    assert done.text.count("a\\x1b[2Jb") == 2


def test_bad_input_has_status_1():
    done = polygraphy("check", "polyfix", "absent.onnx")
    assert (done.status, "No such file" in done.text) == (1, True)
