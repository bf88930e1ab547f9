from harness import Case, rule_tests

RECURRENT = """({type}[2,3,2] x) => (float[3,1,2,1] y) <float[1,1,2] w = {{0.5,-0.25}}, float[1,1,1] r = {{0.5}}> {{
    c = Cast<to=1>(x)  t = Transpose<perm=[1,0,2]>(c)  y = RNN<hidden_size=1>(t, w, r) }}"""

CASES = [
    Case(
        "separate-cast-from-recurrence",
        RECURRENT.format(type="float16"),
        near_miss=RECURRENT.format(type="float"),
        builds=("top",),
    )
]

test_rule = rule_tests(CASES)
