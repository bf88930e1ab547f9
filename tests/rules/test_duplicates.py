from harness import Case, parse, rewrite, rule_tests

CASES = [
    Case(
        "merge-duplicates",
        "(float[B,4] x) => (float[B,4] y) { a = Elu<alpha=2.0>(x) b = Elu<alpha=2.0>(x) y = Add(a, b) }",
        near_miss="(float[B,4] x) => (float[B,4] y) { a = Elu<alpha=2.0>(x) b = Elu<alpha=3.0>(x) y = Add(a, b) }",
        scopes=("top", "if", "loop", "scan"),
    ),
]
test_rule = rule_tests(CASES)


def test_two_random_draws_stay_two():
    text = "(float[4] x) => (float[4] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }"
    assert rewrite(parse(text)).fixes == []
