import numpy as np
from dice import Static, check, declined, drawn, one_node
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests
from models.htp import htp, unary
from models.integers import typed

TOP = {"scopes": ["top"]}
GEMM = (
    "(float[%s,4] a, float[5,4] b, float[5] c) => (float[%s,5] y) { y = Gemm<transB=1, alpha=0.5, beta=2.0>(a, b, c) }"
)
VECTOR = "(float[4] a, float[%d,4,N] b) => (float[%d,N] y) { y = MatMul(a, b) }"
EINSUM = '(float[B,T,4] a, float[B,S,4] b) => (float[B,T,S] y) { y = Einsum<equation="%s">(a, b) }'
DET = "(float[B,%d,%d] x) => (float[B] y) { y = Det(x) }"

CASES = [
    Case(
        "multiply-all-groups",
        "(float[B,3] x, float[5,3,2] w, int64[B,2] g) => (float[B,2,2] y) { y = GroupedMatMul(x, w, g) }",
        "(float[B,3] x, float[5000,3,2] w, int64[B,2] g) => (float[B,2,2] y) { y = GroupedMatMul(x, w, g) }",
        opset=29,
        scopes=["top"],
        reference=True,
    ),
    typed(
        "multiply-integer-matrices",
        "int32",
        "(T[B,2,3] x, T[3,4] w) => (T[B,2,4] y) { y = MatMul(x, w) }",
        options={"value_ranges": {"": (-20000, 20000)}},
        builds=["top"],
    ),
    typed("einsum-to-matmul", "int32", '(T[B,3] x) => (T[B,B] y) { y = Einsum<equation="ab,cb->ac">(x, x) }', **TOP),
    Case("gemm-to-matmul", GEMM % ("B,3", "B,3"), GEMM % ("B", "B"), opset=29, builds=["top"]),
    Case("matmul-vector-as-row", VECTOR % (2, 2), VECTOR % (1, 1), builds=["top"]),
    Case("einsum-to-matmul", EINSUM % "bIk,bJk->bIJ", EINSUM % "bik,bjk->bij", id="upper-case", builds=["top"]),
    Case(
        "einsum-to-matmul",
        EINSUM % "...id,...jd->...ij",
        {"target": "trt10.12"},
        id="ellipsis",
        target="trt10.3",
        scopes=["top"],
        builds=[],
    ),
    Case("det-by-elimination", DET % (3, 3), DET % (17, 17), builds=["top"]),
    unary("gemm-to-matmul", "float", "2,2", "Gemm<alpha=0.5>(x, x)"),
    htp(
        "einsum-to-matmul",
        '(float[1,3,4] a, float[1,4,5,5] b) => (float[1,3,5,5] y) { y = Einsum<equation="bqc,bchw->bqhw">(a, b) }',
    ),
]
test_rule = rule_tests(CASES)


@drawn(30)
def test_einsum(dice):
    sizes, batch = dict(zip("Aijk", dice.numbers(1, 3, 4), strict=True)), dice.numbers(1, 3, 2)
    terms = ["".join(dice.pick(*sizes) for _ in range(dice.number(0, 3))) for _ in range(dice.number(1, 3))]
    terms[0] += "A"
    hidden = [[dice.pick(size, 1) for size in batch[dice.number(0, 2) :]] for _ in terms]
    arrays = [dice.floats(front + [sizes[label] for label in term]) for front, term in zip(hidden, terms, strict=True)]
    kept = "".join(label for label in dice.rng.permutation(sorted(set("".join(terms)))) if dice.number(0, 1))
    equation = ",".join("..." + term for term in terms) + dice.pick("", f"->...{kept}", f"->{kept}...")
    inputs = [Static(array, dice.number(0, array.ndim)) for array in arrays]
    model, feed = one_node("Einsum", inputs, equation=equation)
    check("einsum-to-matmul", model, feed, expected=[np.einsum(equation, *arrays)])


@drawn(8)
def test_det(dice):
    size = dice.number(1, 6)
    x = dice.integers([*dice.numbers(1, 3, dice.number(0, 2)), size, size], -2, 2).astype("float32")
    model, feed = one_node("Det", [Static(x, x.ndim - 2)])
    check("det-by-elimination", model, feed, expected=[np.linalg.det(x.astype("float64")).astype("float32")])


def test_det_of_a_dynamic_size_needs_a_profile():
    model = parse("(float[B,N,N] x) => (float[B] y) { y = Det(x) }")
    assert "nothing bounds its rows" in declined(model)
    result = rewrite(model, profile=[{"x": [[1, 1, 1], [2, 3, 3], [2, 5, 5]]}])
    assert result.blockers == []
    feeds = [{"x": np.random.default_rng(n).normal(size=(2, n, n)).astype("float32")} for n in (1, 3, 5)]
    assert_same_outputs(model, result.model, feeds, 1e-4)
