import re

import numpy as np
import pytest
from dice import drawn
from harness import Case, assert_same_outputs, frozen, parse, rewrite, rule_tests

NUMBERS = "<int64 zero={0}, int64 one={1}, int64 two={2}, int64 last={-1}>"
QUICK = {"scopes": ["top"]}


def graph(nodes, result="float[?,?,?] y"):
    return f"(float[B,T,4] x) => ({result}) {NUMBERS} {{ {nodes} }}"


def branching(then, otherwise, kind, rest):
    return graph(
        f"""m = ReduceSum<keepdims=0>(x) n = Neg(m) c = Less(n, m)
        s = If(c) <then_branch = a () => ({kind} p) {{ {then} }}, else_branch = b () => ({kind} q) {{ {otherwise} }}>
        {rest}""",
    )


def from_an_input(case):
    """The near miss in which the sequence is an input of the model, so that nothing is known of its elements."""
    return re.sub(r"\(s\b", "(given", case.text).replace(" x) =>", " x, seq(float[B,T,4]) given) =>", 1)


OPTIONAL = graph("o = Optional(x) v = OptionalGetElement(o) y = Neg(v)")
PAIR = "n = Neg(x) s = SequenceConstruct(x, n)"

CASES = [
    Case("concat-sequence", graph(f"{PAIR} y = ConcatFromSequence<axis=1>(s)"), from_an_input, builds=["top", "loop"]),
    Case(
        "pick-from-sequence",
        graph("s = SplitToSequence<axis=-1>(x, two) y = SequenceAt(s, last)"),
        from_an_input,
        builds=["top"],
    ),
    Case(
        "count-sequence",
        graph("s = SplitToSequence<axis=1>(x, two) y = SequenceLength(s)", "int64 y"),
        from_an_input,
        **QUICK,
    ),
    Case(
        "gather-from-stack",
        graph(f"{PAIR} size = Shape(x) b = Gather(size, zero) i = Mod(b, two) y = SequenceAt(s, i)"),
        graph(f"{PAIR} size = Shape(x) b = Gather(size, zero) i = Mod(b, two) y = SequenceAt(s, one)"),
        **QUICK,
    ),
    Case(
        "map-each-element",
        graph(
            f"""{PAIR} t = SequenceMap(s, x) <body = f (float[?,?,?] a, float[?,?,?] b) => (float[?,?,?] c) {{
                c = Mul(a, b) }}> y = ConcatFromSequence<axis=0>(t)"""
        ),
        from_an_input,
        **QUICK,
    ),
    Case(
        "map-in-loop",
        """(float[B,6] x) => (float[B,6] y) { s = SplitToSequence<keepdims=0>(x)
            t = SequenceMap(s) <body = f (float[6] a) => (float[6] c) { c = Softmax(a) }>
            y = ConcatFromSequence<axis=0, new_axis=1>(t) }""",
        frozen(x=np.ones((1, 6))),
        scopes=["top"],
    ),
    Case(
        "unwrap-optional",
        OPTIONAL,
        OPTIONAL.replace("(o)", "(given)").replace(" x) =>", " x, optional(float[B,T,4]) given) =>"),
        builds=["top"],
    ),
    Case(
        "return-elements",
        branching(
            "u = Abs(x) p = SequenceConstruct(x, u)",
            "v = Neg(x) q = SequenceConstruct(v, x)",
            "seq(float[?,?,?])",
            "y = ConcatFromSequence<axis=2>(s)",
        ),
        {"target": "qnn-htp"},
        **QUICK,
    ),
    Case(
        "return-optional-with-flag",
        branching(
            "u = Abs(x) p = Optional(u)",
            "v = Neg(x) q = Optional(v)",
            "optional(float[?,?,?])",
            "has = OptionalHasElement(s) w = OptionalGetElement(s) y = Where(has, w, x)",
        ),
        {"target": "qnn-htp"},
        **QUICK,
    ),
]
test_rule = rule_tests(CASES)


def feeds(*lengths):
    return [{"x": np.random.default_rng(n).normal(size=(2, n, 4)).astype(np.float32)} for n in lengths]


@drawn(40)
def test_pieces_join_along_any_axis(dice):
    axis = dice.pick(1, -2, 2)
    keepdims = dice.flip()
    new_axis = dice.flip()
    along = dice.number(-2, 1)
    split = dice.pick("", ", two")
    split = split * (axis == 2)
    keepdims |= bool(split)
    model = parse(
        graph(
            f"""s = SplitToSequence<axis={axis}, keepdims={int(keepdims)}>(x{split})
            y = ConcatFromSequence<axis={along}, new_axis={int(new_axis)}>(s)""",
            f"float[{','.join('?' * (2 + keepdims + new_axis))}] y",
        )
    )
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, feeds(1, 3))


@drawn(40)
def test_any_edits_keep_the_order(dice):
    edits = [(dice.flip(), dice.pick(None, dice.number(-2, 1))) for _ in range(dice.number(0, 4))]
    position = dice.number(-2, 1)
    is_dynamic = dice.flip()
    nodes, count = [f"n = Neg(x) s0 = SplitToSequence<axis={1 if is_dynamic else 2}>(x)"], 4
    for step, (inserts, at) in enumerate(edits):
        inserts |= count == 2
        count += 1 if inserts else -1
        nodes.append(f"at{step} = Constant<value_int={at or 0}>()")
        where = "" if at is None else f", at{step}"
        nodes.append(
            f"s{step + 1} = " + (f"SequenceInsert(s{step}, n{where})" if inserts else f"SequenceErase(s{step}{where})")
        )
    nodes.append(f"at = Constant<value_int={position}>() one_of = SequenceAt(s{len(edits)}, at)")
    nodes.append(f"y = ConcatFromSequence<axis={1 if is_dynamic else 2}>(s{len(edits)})")
    model = parse(graph(" ".join(nodes), "float[?,?,?] y, float[?,?,?] one_of"))
    fixed = rewrite(model)
    assert is_dynamic or fixed.blockers == []
    assert_same_outputs(model, fixed.model, feeds(4, 5))


@pytest.mark.parametrize("position", ["zero", "two", "last"])
def test_uneven_pieces(position):
    model = parse(
        graph(
            "sizes = Constant<value_ints=[1,0,3]>() "
            f"s = SplitToSequence<axis=2>(x, sizes) y = SequenceAt(s, {position})"
        )
    )
    fixed = rewrite(model)
    assert fixed.operators == ["Slice"]
    assert_same_outputs(model, fixed.model, feeds(2))


def test_sequence_input_stays_a_blocker():
    fixed = rewrite(parse("(seq(float[2]) s) => (float[?] y) { y = ConcatFromSequence<axis=0>(s) }"))
    assert any("its sequence is an input" in reason for blocker in fixed.blockers for reason in blocker.declined)
