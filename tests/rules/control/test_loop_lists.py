import pytest
from dice import drawn
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests
from models.loops import NUMBERS, feeds, looping

ROWS = "seq(float[?,?])"
TOP = {"scopes": ["top"]}
NESTED = {"scopes": ["top", "if", "function"], "builds": ["top"]}


def listing(body, start="none", after="y = ConcatFromSequence<axis=0>(end)", **more):
    return looping("piece = Gather(x, here) " + body, ROWS, start, after=after, **more)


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

CASES = [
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
    Case(
        "append-as-scan-output",
        IN_FRONT,
        IN_FRONT.replace("minus, zero", "minus, one"),
        id="in-front",
        **TOP,
    ),
]
test_rule = rule_tests(CASES)

PREFIX = "next = Add(here, second) part = Slice(x, first, next, first)"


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
