import numpy as np
from dice import Fixed, Static, check, drawn, one_node
from harness import rule_tests
from models.htp import htp

GRU = """(float[3,2,1] x) => (float[3,1,2,1] y)
    <float[1,3,1] w = {{0.5,-0.3,0.9}}, float[1,3,1] r = {{0.2,0.4,-0.7}}, int32[2] lengths = {{{}}}>
    {{ y = GRU<hidden_size=1>(x, w, r, "", lengths) }}"""
RNN = """(float[3,2,1] x) => (float[3,1,2,1] y) <float[1,1,1] w = {0.5}> { y = RNN<hidden_size=1>(x, w, w) }"""

CASES = [
    htp("unroll-recurrence", GRU.format("3,1"), near_miss=GRU.format("3,3")),
    htp("unroll-recurrence", GRU.format("2,2"), near_miss=GRU.format("3,3"), id="equal"),
    htp("unroll-recurrence", RNN, id="rnn"),
]
test_rule = rule_tests(CASES)


@drawn(18)
def test_any_cell_keeps_its_values(dice):
    kind, direction = ("RNN", "GRU", "LSTM")[dice.seed % 3], dice.pick("forward", "reverse", "bidirectional")
    count, rows, steps = (
        1 + (direction == "bidirectional"),
        2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind],
        dice.number(1, 4),
    )

    def some(*shape):
        return dice.pick(Fixed, Static)(dice.floats([count, *shape], -1, 1))

    inputs = [Static(dice.floats([steps, 3, 4])), some(rows, 4), some(rows, 2), dice.pick(None, some(2 * rows))]
    inputs += [Static(np.int32([steps, dice.number(1, steps), dice.number(0, 1)])), dice.pick(None, some(3, 2))]
    inputs += [dice.pick(None, some(3, 2)), dice.pick(None, some(6))] * (kind == "LSTM")
    settings = {"linear_before_reset": dice.number(0, 1)} if kind == "GRU" else {}
    settings |= {"clip": 0.7} if dice.flip() else {}
    outputs = 2 + (kind == "LSTM")
    model, feed = one_node(kind, inputs, opset=14, outputs=outputs, hidden_size=2, direction=direction, **settings)
    check("unroll-recurrence", model, feed, target="qnn-htp")
