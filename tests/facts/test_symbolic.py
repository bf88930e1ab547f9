from types import SimpleNamespace

from facts.soundness import evaluate
from hypothesis import given, settings
from hypothesis import strategies as st

from polyfix.facts import symbolic

A, B = (symbolic.input_dim(SimpleNamespace(name="x"), axis, name, 0, 9) for axis, name in enumerate("AB"))

# Each operation on formulas, beside the same on numbers.
OPERATIONS = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b,) * 2,
    (lambda a, b: a * b,) * 2,
    (symbolic.minimum, min),
    (symbolic.maximum, max),
    (lambda a, b: symbolic.floor_divide(a, 3), lambda a, b: a // 3),
    (lambda a, b: symbolic.divide(a, -2), lambda a, b: int(a / -2)),
    (lambda a, b: symbolic.divide(a, b * b + 1), lambda a, b: int(a / (b * b + 1))),
    (lambda a, b: symbolic.indicator("equal", a, b), lambda a, b: int(a == b)),
    (lambda a, b: symbolic.indicator("less", a, b), lambda a, b: int(a < b)),
]
TREES = st.recursive(
    st.sampled_from("AB") | st.integers(-5, 5), lambda t: st.tuples(st.sampled_from(OPERATIONS), t, t), max_leaves=8
)


def compute(tree, leaves, side):
    if isinstance(tree, tuple):
        return tree[0][side](compute(tree[1], leaves, side), compute(tree[2], leaves, side))
    return leaves.get(tree, tree)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(TREES, st.integers(0, 9), st.integers(0, 9))
def test_a_formula_gives_the_number_and_its_bounds_hold(tree, a, b):
    formula, number = compute(tree, {"A": A, "B": B}, 0), compute(tree, {"A": a, "B": b}, 1)
    lo, hi = symbolic.bounds(formula)
    assert lo <= number <= hi
    assert not symbolic.is_formula(formula) or evaluate(formula, {"x": (a, b)}) == number


def test_what_is_provable():
    assert (A + B) * 2 - B == 2 * A + B
    assert symbolic.divide(A * B * 384, B * A * 12) == 32
    assert symbolic.floor_divide(2 * A + 1, 2) == A
    assert symbolic.equal(2 * A, 1) is False
    assert symbolic.broadcast(symbolic.broadcast(A, B), A) == symbolic.broadcast(B, A)


def test_what_stays_open():
    assert symbolic.equal(A, B) is None
    assert symbolic.less(0, A) is None
    assert symbolic.broadcast(A, B) not in (A, B)
