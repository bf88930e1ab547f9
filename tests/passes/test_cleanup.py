from harness import Case, rule_tests

CASES = [
    Case(
        "remove-dead-nodes",
        "(float[B,4] x) => (float[B,4] y) { dead = Unique(x) y = Relu(x) }",
        near_miss="(float[B,4] x) => (float[N] y) { dead = Unique(x) y = Relu(dead) }",
    ),
]
test_rule = rule_tests(CASES)
