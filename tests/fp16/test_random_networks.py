"""Any network stays valid and accurate, and its casts are the fewest. POLYFIX_TEST_PROGRAMS=500 runs more."""

import itertools
import os

import numpy as np
import pytest
import scopes
from fp16.halving import halve, run_rounded, with_weights
from harness import prepare, runner

from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.units import Layout

SEEDS = range(int(os.environ.get("POLYFIX_TEST_PROGRAMS", 25)))
CONSTANTS = """float large = {70000}, float small = {1e-7}, float lowest = {-3.4e38}, float half = {0.5},
    int64[1] last = {-1}, int64 trips = {3}, bool go = {1}"""
PLAIN = ["@ = MatMul({a}, v)", "@ = Transpose({a})", "@ = Max({a}, {b})", "@ = Tanh({a})", "@ = Trilu({a})"]
STEPS = [
    *PLAIN,
    "@ = MatMul({a}, w)",
    "@ = Add({a}, {b})",
    "@ = Sub({a}, {b})",
    "@ = Mul({a}, half)",
    "@ = Mul({a}, v)",
    "@ = Cast<to=1>({a})",
    "@ = CastLike({a}, {b})",
    "@h = Cast<to=10>({a})  @f = Cast<to=1>(@h)  @ = Neg(@f)",
    "@s = Shape({a})  @z = ConstantOfShape(@s)  @ = Add(@z, {b})",
    "@c = Constant<value_float=0.25>()  @ = Add({a}, @c)",
    "@u = Mul({a}, large)  @t = Mul(@u, half)  @ = Mul(@t, small)",
    "@m = Where(pad, lowest, {a})  @ = Softmax(@m)",
    "@n = ReduceL2({a}, last)  @e = Add(@n, small)  @ = Div({a}, @e)",
    """@ = If(c) <then_branch = t () => (float[8,8] @t) {{ @t = MatMul({a}, v) }},
        else_branch = e () => (float[8,8] @e) {{ @e = Identity({b}) }}>""",
    """@ = Loop(trips, go, {a}) <body = b (int64 @i, bool @c, float[8,8] @s) => (bool @d, float[8,8] @n) {{
        @d = Identity(@c)  @p = MatMul(@s, w)  @n = Add(@p, {b}) }}>""",
    "@ = Scan({a}) <num_scan_inputs=1, body = b (float[8] @r) => (float[8] @o) {{ @o = MatMul(@r, v) }}>",
]


def network(rng, steps, length):
    names, lines = ["x"], []
    for number in range(length):
        lines.append(rng.choice(steps).format(a=rng.choice(names[-2:]), b=rng.choice(names)).replace("@", f"t{number}"))
        names.append(f"t{number}")
    outputs = ", ".join(f"float[8,8] {name}" for name in dict.fromkeys([names[-1], rng.choice(names[1:])]))
    text = f"(float[8,8] x, bool[8,8] pad, bool c) => ({outputs}) <{CONSTANTS}> {{ {' '.join(lines)} }}"
    return with_weights(text, int(rng.choice([18, 21])), v=0.4, w=0.3)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_outputs_hold_under_real_rounding(seed):
    rng = np.random.default_rng(seed)
    model = scopes.WRAPPERS[rng.choice(["top", "top", "loop", "function"])](network(rng, STEPS, 14))
    data = [
        {"x": np.float32(rng.normal(0, 10 ** rng.uniform(-2, 3), (8, 8))), "pad": rng.random((8, 8)) < 0.6, "c": c}
        for c in (np.array(True), np.array(False))
    ]
    result = halve(model, data=data)
    for feed in data:
        for want, got in zip(runner(model)(feed), run_rounded(result.model, feed), strict=True):
            finite = np.isfinite(want)
            assert np.linalg.norm((got - want)[finite]) <= 0.01 * np.linalg.norm(want[finite])


@pytest.mark.parametrize("seed", SEEDS)
def test_no_other_choice_of_types_costs_less(seed):
    rng = np.random.default_rng(seed)
    layout = Layout(prepare(network(rng, PLAIN, 10)).work)
    kept = {unit for unit in layout.units if rng.random() < 0.25}
    heavy = {unit for unit in layout.units if unit.is_heavy} - kept
    free = [unit for unit in layout.units if unit not in kept | heavy]

    def cost(half):
        ends = [[layout.writer.get(v), *map(layout.owner.get, r)] for v, r in layout.reads.items() if not v.const_value]
        casts = sum(len({unit in half for unit in units}) == 2 for units in ends)
        return 2 * casts + sum(not unit.moves and unit not in half for unit in free)

    chosen = half_units(layout, kept)
    assert heavy <= chosen and not kept & chosen
    choices = itertools.product([False, True], repeat=len(free))
    assert cost(chosen) == min(cost(heavy | set(itertools.compress(free, choice))) for choice in choices)
