import numpy as np
import pytest
from dice import drawn
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests

NUMBERS = """<bool yes={1}, float half={0.5}, float ten={10}, int64 zero={0}, int64 one={1}, int64 last={-1},
    int64 three={3}, int64 endless={9223372036854775807}, int64[1] first={0}, int64[1] second={1}>"""
ROWS = "seq(float[?,?])"
TOP = {"scopes": ["top"]}
NESTED = {"scopes": ["top", "if", "function"], "builds": ["top"]}


def looping(body, carried="float[?,?]", start="row", *, trips="n", go="yes", before="", after="", scans="", rank=2):
    """A Loop over the rows of x. Its body takes `a` to `b`, and `going` is true unless it says otherwise."""
    going = "" if "going =" in body else "going = Identity(c)"
    return f"""(float[T,2] x) => (float[{",".join("?" * rank)}] y) {NUMBERS} {{
        size = Shape(x) n = Gather(size, zero) row = Gather(x, first) none = SequenceEmpty() {before}
        end{", all" * bool(scans)} = Loop({trips}, {go}, {start}) <body = step (int64 i, bool c, {carried} a)
            => (bool going, {carried} b{scans}) {{ here = Unsqueeze(i, first) {body} {going} }}>
        {after or "y = Identity(end)"} }}"""


def scanning(body, **more):
    return looping(body + " out = Neg(b)", scans=", float[?,?] out", after="y = Identity(all)", rank=3, **more)


def listing(body, start="none", after="y = ConcatFromSequence<axis=0>(end)", **more):
    return looping("piece = Gather(x, here) " + body, ROWS, start, after=after, **more)


PLAIN = looping("b = Neg(a)")
DOUBLING = "e = Abs(a) f = Add(e, half) b = Add(f, e) top = ReduceMax<keepdims=0>(b) going = Less(top, ten)"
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
COUNTED = f"""(float[T,2] x) => (float[?,2] y) {NUMBERS} {{
    size = Shape(x) n = Gather(size, zero) some = Less(zero, n) go = Less(zero, three) both = And(some, go)
    t_end, bound_end, y = Loop(n, both, zero, three) <body = step (int64 i, bool c, int64 t, int64 bound)
        => (bool going, int64 t_next, int64 same, float[2] out) {{
        out = Gather(x, t) t_next = Add(t, one) same = Identity(bound) i_next = Add(i, one)
        early = Less(t_next, bound) inside = %s(i_next, n) going = And(early, inside) }}> }}"""
REPEAT = """(float[T,2] x) => (float[?,2] y) %s {
    size = Shape(x) n = Gather(size, zero) lead = Gather<axis=1>(x, zero) magnitude = Abs(lead)
    scaled = Mul(magnitude, ten)
    repeats = Cast<to=7>(scaled) counts = SplitToSequence(repeats) rows = SplitToSequence(x) none = SequenceEmpty()
    end = Loop(n, yes, none) <body = step (int64 i, bool c, seq(float[?,?]) a) => (bool going, seq(float[?,?]) b) {
        count = SequenceAt(counts, i) row = SequenceAt(rows, i) tall = Unsqueeze(row, second)
        wanted = Concat<axis=0>(second, count, second) many = Expand(tall, wanted) shape = Constant<value_ints=[-1,2]>()
        piece = Reshape(many, shape) %s b = SequenceInsert(a, last_piece) going = Identity(c) }>
    y = ConcatFromSequence<axis=0>(end) }"""
LAST_ELEMENT = listing(
    "old = SequenceAt(a, last) count = SequenceLength(a) k = Cast<to=1>(count) "
    "new = Sum(old, piece, k) b = SequenceInsert(a, new)",
    "seed",
    before="seed = SequenceConstruct(row)",
)
WHOLE_LIST = listing(
    "past = ConcatFromSequence<axis=0, new_axis=1>(a) mean = ReduceMean<keepdims=0>(past, first) "
    "old = SequenceAt(a, i) new = Sum(mean, old, piece) b = SequenceInsert(a, new)",
    "seed",
    before="seed = SequenceConstruct(row)",
)
IN_FRONT = listing(
    "minus = Neg(piece) part = SequenceInsert(a, piece, zero) b = SequenceInsert(part, minus, zero)",
    start="some",
    before="some = SequenceConstruct(x)",
)
PREFIX_MAXIMUM = looping(f"{PREFIX} b = ReduceMax(part, first)")
SLICE_BEFORE = looping(
    f"{PREFIX} {SIGN} " + branching("p = ReduceMax(part, first)", "q = ReduceMean(part, first)", "b")
)
SLICE_INSIDE = looping(
    f"{SIGN} {branching('p = Slice(x, here, stop, first)', 'q = Slice(x, first, here, first)')} "
    "b = ReduceSum(r, first)",
    before="stop = Unsqueeze(n, first)",
)
SCAN = """(float[T,2] x) => (float[?,?] y) <float half={0.5}> {
    end, y = Scan(half, x) <num_scan_inputs=1, scan_input_axes=[%d], scan_output_axes=[%d],
        body = step (float a, float[T] r) => (float b, float[T] out) { b = Neg(a) out = Mul(r, a) }> }"""

CASES = [
    Case("state-loop-condition", looping("b = Neg(a)", go='""'), PLAIN, **NESTED),
    Case(
        "carry-iteration-number",
        looping("k = Cast<to=1>(i) b = Add(a, k) going = Less(i, three)", trips="endless"),
        looping("k = Cast<to=1>(i) b = Add(a, k) going = Less(i, three)"),
        **TOP,
    ),
    Case(
        "derive-trip-count",
        scanning("b = Tanh(a) next = Add(i, one) going = Less(next, n)", trips='""'),
        scanning("b = Tanh(a) next = Add(i, one) going = LessOrEqual(next, n)", trips='""'),
        **TOP,
    ),
    Case("derive-trip-count", COUNTED % "Less", COUNTED % "LessOrEqual", id="two-counters", **TOP),
    Case(
        "peel-first-iteration",
        scanning("piece = Gather(x, here) b = Add(a, piece)", carried="float[?,?]", start="cell", before=CELL),
        scanning("piece = Gather(x, here) b = Add(a, piece)", before=CELL),
        options={"profile": {"x": [[1, 2], [2, 2], [5, 2]]}},
        **TOP,
    ),
    Case("trim-scan-outputs", scanning(DOUBLING), scanning(DOUBLING.replace("Less(top", "Less(half")), **TOP),
    Case("count-iterations-first", scanning(DOUBLING, trips='""'), scanning(DOUBLING), **TOP),
    Case(
        "count-iterations-first",
        scanning(DOUBLING, trips="endless"),
        scanning(DOUBLING),
        id="8.6",
        target="trt8.6",
        **TOP,
    ),
    Case(
        "unroll-loop",
        looping("b = Concat<axis=0>(a, a)", trips="three"),
        looping("b = Concat<axis=0>(a, a)"),
        **NESTED,
    ),
    Case(
        "append-as-scan-output",
        listing("b = SequenceInsert(a, piece)"),
        listing("b = SequenceInsert(a, piece, i)"),
        **NESTED,
    ),
    Case(
        "carry-last-element",
        LAST_ELEMENT,
        LAST_ELEMENT.replace("Insert(a, new)", "Insert(a, piece)"),
        **TOP,
    ),
    Case(
        "gather-repeats",
        REPEAT % (NUMBERS, "last_piece = Identity(piece)"),
        REPEAT % (NUMBERS, "last_piece = Neg(piece)"),
        **TOP,
    ),
    Case(
        "carry-list-as-tensor",
        WHOLE_LIST,
        WHOLE_LIST.replace("Insert(a, new)", "Insert(a, piece)"),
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
    Case(
        "append-as-scan-output",
        IN_FRONT,
        IN_FRONT.replace("minus, zero", "minus, one"),
        id="in-front",
        **TOP,
    ),
    Case("carry-reversed", looping(GROWING.replace("(a, new)", "(new, a)")), looping(GROWING), **TOP),
    Case(
        "carry-reversed",
        looping(f"{NEWEST} b = Concat<axis=0>(pair, piece, a)", start="x"),
        looping(f"{NEWEST} b = Concat<axis=0>(a, pair, piece)", start="x"),
        id="several",
        **TOP,
    ),
    Case("pad-varying-sizes", PREFIX_MAXIMUM, PREFIX_MAXIMUM.replace("(x, first, next", "(x, here, next"), **NESTED),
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
    Case(
        "name-slice-axes",
        f"(float[T,2] x) => (float[?,2] y) {NUMBERS} {{ y = Slice(x, first, second) }}",
        f"(float[T] x) => (float[?] y) {NUMBERS} {{ y = Slice(x, first, second) }}",
        **TOP,
    ),
    Case("count-scan-axes-from-front", SCAN % (-1, 1), SCAN % (1, 1), **TOP),
    Case("count-scan-axes-from-front", SCAN % (1, -1), SCAN % (1, 1), id="output", **TOP),
]
test_rule = rule_tests(CASES)


def feeds(*lengths):
    return [{"x": np.random.default_rng(n).normal(size=(n, 2)).astype(np.float32)} for n in lengths]


@drawn(20)
def test_lists_keep_their_order(dice):
    is_seeded = dice.flip()
    appends_twice = dice.flip()
    exits_early = dice.flip()
    axis = dice.number(-1, 1)
    new_axis = dice.flip()
    body = (
        "m = Neg(piece) more = SequenceInsert(a, m) b = SequenceInsert(more, piece)"
        if appends_twice
        else "b = SequenceInsert(a, piece)"
    )
    model = parse(
        listing(
            body + " going = Less(i, one)" * exits_early,
            "seed" if is_seeded else "none",
            f"whole = SequenceInsert(end, row) y = ConcatFromSequence<axis={axis}, new_axis={int(new_axis)}>(whole)",
            trips="fewer",
            before="e = Exp(row) seed = SequenceConstruct(e, row) fewer = Sub(n, one)",
            rank=2 + new_axis,
        )
    )
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, feeds(1, 2, 5))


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


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (listing(f"{PREFIX} b = SequenceInsert(a, part)"), "may change its shape"),
        (
            looping("b = Concat<axis=0>(a, a)", trips="many", before="many = Constant<value_int=5000>()"),
            "past its budget",
        ),
    ],
)
def test_blocker_says_why(text, reason):
    assert reason in " ".join(why for blocker in rewrite(parse(text)).blockers for why in blocker.declined)


def test_two_loops_fill_one_list():
    again = f"""more = Loop(n, yes, end) <body = second_step (int64 j, bool d, {ROWS} e) => (bool on, {ROWS} f) {{
        k = Cast<to=1>(j) new = Add(row, k) f = SequenceInsert(e, new) on = Identity(d) }}>
        y = ConcatFromSequence<axis=0>(more)"""
    model = parse(listing("b = SequenceInsert(a, piece)", after=again))
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, feeds(1, 3))


def test_list_that_another_is_copied_from_stays_whole():
    model = parse(
        f"""(float[T,2] x) => (float[?,?] y) {NUMBERS} {{ size = Shape(x) n = Gather(size, zero) none = SequenceEmpty()
            all, copy = Loop(n, yes, none, none) <body = step (int64 i, bool c, {ROWS} a, {ROWS} b)
                => (bool going, {ROWS} d, {ROWS} e) {{
                d = SequenceInsert(a, x) m = Neg(x) e = SequenceInsert(a, m) going = Identity(c) }}>
            y = ConcatFromSequence<axis=0>(copy) }}"""
    )
    assert_same_outputs(model, rewrite(model).model, feeds(3))
