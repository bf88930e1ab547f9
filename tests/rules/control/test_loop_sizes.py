import numpy as np
from dice import drawn
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests
from models.loops import NUMBERS, feeds, looping, scanning

TOP = {"scopes": ["top"]}
NESTED = {"scopes": ["top", "if", "function"], "builds": ["top"]}
PREFIX = "next = Add(here, second) part = Slice(x, first, next, first)"
GROWING = "mean = ReduceMean(a, first) piece = Gather(x, here) new = Add(mean, piece) b = Concat<axis=0>(a, new)"
NEWEST = "piece = Gather(x, here) top = Gather(a, first) new = Add(top, piece) pair = Concat<axis=0>(new, top)"
WINDOW = "next = Add(here, second) part = Slice(x, here, next, first) b = Add(a, part)"
SIGN = "total = ReduceSum<keepdims=0>(a) big = Greater(total, half)"


def branching(then, otherwise, result="r"):
    return f"""{result} = If(big) <then_branch = t () => (float[?,?] p) {{ {then} }},
        else_branch = e () => (float[?,?] q) {{ {otherwise} }}>"""


TABLE = f"table = Constant<value=float[64,1] {{{','.join(map(str, range(64)))}}}>()"
CELL = "cell = Constant<value=float[1,1] {2}>()"
SLICE_BEFORE = looping(
    f"{PREFIX} {SIGN} " + branching("p = ReduceMax(part, first)", "q = ReduceMean(part, first)", "b")
)
SLICE_INSIDE = looping(
    f"{SIGN} {branching('p = Slice(x, here, stop, first)', 'q = Slice(x, first, here, first)')} "
    "b = ReduceSum(r, first)",
    before="stop = Unsqueeze(n, first)",
)

CASES = [
    Case(
        "peel-first-iteration",
        scanning("piece = Gather(x, here) b = Add(a, piece)", carried="float[?,?]", start="cell", before=CELL),
        scanning("piece = Gather(x, here) b = Add(a, piece)", before=CELL),
        options={"profile": {"x": [[1, 2], [2, 2], [5, 2]]}},
        **TOP,
    ),
    Case("gather-window", looping(WINDOW), looping(WINDOW, trips="one"), **NESTED),
    Case(
        "assume-window-inside",
        looping(WINDOW, trips="fewer", before="fewer = Min(n, three)"),
        {"options": {}},
        options={"enable": ["assume-window-inside"]},
        **TOP,
    ),
    Case(
        "gather-scanned-row",
        scanning(WINDOW.replace("(x", "(table"), before=TABLE),
        scanning(WINDOW, before=TABLE),
        **TOP,
    ),
    Case("preallocate-carried-value", looping(GROWING), looping(GROWING.replace("(a, new)", "(a, a)")), **NESTED),
    Case("carry-reversed", looping(GROWING.replace("(a, new)", "(new, a)")), looping(GROWING), **TOP),
    Case(
        "carry-reversed",
        looping(f"{NEWEST} b = Concat<axis=0>(pair, piece, a)", start="x"),
        looping(f"{NEWEST} b = Concat<axis=0>(a, pair, piece)", start="x"),
        id="several",
        **TOP,
    ),
    Case(
        "slice-inside-branches",
        SLICE_BEFORE,
        SLICE_BEFORE.replace("(x, first, next", "(x, here, next"),
        **TOP,
    ),
    Case(
        "slice-after-branches",
        SLICE_INSIDE,
        SLICE_INSIDE.replace("Slice(x, first, here, first)", "Neg(x)"),
        **TOP,
    ),
]
test_rule = rule_tests(CASES)


@drawn(12)
def test_growing_values_match(dice):
    kind = dice.pick("Mean", "Max", "Sum", "L2")
    appends_twice = dice.flip()
    exits_early = dice.flip()
    start = dice.pick("row", "x")
    body = GROWING.replace("Mean", kind).replace("new)", "new, piece)" if appends_twice else "new)")
    model = parse(looping(body + " going = Less(i, one)" * exits_early, start=start))
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, feeds(1, 4))


@drawn(10)
def test_bags_between_any_offsets(dice):
    kind = dice.pick("Sum", "Mean", "Max")
    offsets = [dice.number(-7, 7) for _ in range(dice.number(2, 5))]
    model = parse(
        f"""(float[T,2] x, int64[B] offsets) => (float[?,?] y) {NUMBERS} {{
            count = Size(offsets) n = Sub(count, one)
            y = Loop(n, yes) <body = step (int64 i, bool c) => (bool going, float[2] out) {{
                here = Unsqueeze(i, first) next = Add(here, second)
                from = Gather(offsets, here) to = Gather(offsets, next)
                bag = Slice(x, from, to, first) out = Reduce{kind}<keepdims=0>(bag, first) going = Identity(c) }}> }}"""
    )
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, [{**feed, "offsets": np.array(offsets)} for feed in feeds(1, 5)])
