from dice import drawn
from harness import Case, assert_same_outputs, parse, prepare, rewrite, rule_tests, sample_feeds


def cell(kind, attributes, directions=1, layout=0):
    rows = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    state = f"float[B,{directions},2]" if layout else f"float[{directions},B,2]"
    ports = [
        "float[B,T,3] x" if layout else "float[T,B,3] x",
        f"float[{directions},{rows},3] w, float[{directions},{rows},2] r, float[{directions},{2 * rows}] b, {state} h",
    ]
    more = ""
    if kind == "LSTM":
        ports.append(f"{state} c, float[{directions},6] p")
        more = ", c, p"
    attributes += ', direction="bidirectional"' * (directions == 2) + ", layout=1" * layout
    call = f'{kind}<{attributes}>(x, w, r, b, "", h{more})'
    return f"({', '.join(ports)}) => (float[?,?,?,?] y, {state} last) {{ y, last = {call} }}"


SIZE = "hidden_size=2"
TOP = {"scopes": ["top"]}
RECURRENT = """({type}[2,3,2] x) => (float[3,1,2,1] y) <float[1,1,2] w = {{0.5,-0.25}}, float[1,1,1] r = {{0.5}}> {{
    c = Cast<to=1>(x)  t = Transpose<perm=[1,0,2]>(c)  y = RNN<hidden_size=1>(t, w, r) }}"""

CASES = [
    Case("sequence-axis-first", cell("GRU", SIZE, layout=1), cell("GRU", SIZE), reference=True, **TOP),
    Case(
        "state-hidden-size",
        cell("RNN", 'direction="forward"'),
        cell("RNN", f'direction="forward", {SIZE}'),
        reference=True,
        **TOP,
    ),
    Case(
        "split-directions",
        cell("RNN", f'{SIZE}, activations=["LeakyRelu","LeakyRelu"], activation_alpha=[0.1,0.4]', 2),
        cell("RNN", f'{SIZE}, activations=["LeakyRelu","LeakyRelu"], activation_alpha=[0.1,0.1]', 2),
        scopes=["top", "function"],
    ),
    Case("uncouple-lstm-gates", cell("LSTM", f"{SIZE}, input_forget=1", 2), cell("LSTM", SIZE, 2), **TOP),
    Case(
        "separate-cast-from-recurrence",
        RECURRENT.format(type="float16"),
        near_miss=RECURRENT.format(type="float"),
        builds=("top",),
    ),
]
test_rule = rule_tests(CASES)


@drawn(12)
def test_any_activations_keep_their_values(dice):
    kind = dice.pick("RNN", "GRU", "LSTM")
    names = [dice.pick("Tanh", "Relu", "Sigmoid") for _ in range(6)]
    listed = ",".join(f'"{name}"' for name in names[: {"RNN": 2, "GRU": 4, "LSTM": 6}[kind]])
    model = parse(cell(kind, f"{SIZE}, activations=[{listed}]", 2))
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, sample_feeds(prepare(model).work)[1])
