from harness import Case, rule_tests

CASES = [
    Case(
        "decompose-mish",
        "(float[B,4] x) => (float[B,4] y) { y = Mish(x) }",
        near_miss={"target": "trt10.0"},
        target="trt8.6",
        options={"value_ranges": {"x": (-30, 30)}},
    ),
]

test_rule = rule_tests(CASES)
