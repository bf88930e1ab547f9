import numpy as np
from dice import ALL_TARGETS, check, drawn
from harness import Case, parse, rewrite, rule_tests
from models.attention import case, half

SHARED = "(float16[B,2,S,16] x, float16[B,2,S,16] q) => (float16[B,2,S,16] y) { %s }"

CASES = [
    Case(
        "decompose-attention",
        SHARED % "y = Attention(x, x, x)",
        SHARED % "y = Attention(q, x, x)",
        "shared",
        opset=23,
        builds=["top", "loop"],
    ),
    case(
        "decompose-attention",
        SHARED % "i = Identity(x) y = Attention(i, x, x)",
        SHARED % "i = Identity(q) y = Attention(i, x, x)",
        "alias",
    ),
    case("decompose-attention", half(), {"target": "trt10.14"}, "old-target", target="trt10.13"),
    case("decompose-attention", half().replace("float16", "float"), half(), "float"),
    case("decompose-attention", half(mask="float[S,T]"), half(mask="float16[S,T]"), "mask-type"),
    case("decompose-attention", half("<is_causal=1>", "bool[S,T]"), half("<is_causal=1>"), "mask-and-causal"),
    case("decompose-attention", half(value_size="D"), half(), "value-size"),
    case(
        "decompose-attention",
        half().replace("float16[B,2", "float[B,H"),
        half().replace("[B,2", "[B,H"),
        "dynamic-heads",
    ),
]
test_rule = rule_tests(CASES)


def test_plain_attention_is_the_pattern_that_tensorrt_fuses():
    assert rewrite(parse(half(), 23), "trt10.3").operators == ["Mul", "Transpose", "MatMul", "Softmax", "MatMul"]


def attentions(dice):
    def maybe(*choices):
        return dice.pick(None, *choices)

    opset, (count, own) = dice.pick(23, 24, 25), dice.pick((2, 2), (4, 2), (3, 1))
    value_size, packed, cache = dice.pick(4, 6), dice.flip(), maybe("past", "past", "external")
    attributes = {"is_causal": maybe(1), "scale": maybe(0.3), "softcap": maybe(None, 1.5)}
    attributes |= {"q_num_heads": count, "kv_num_heads": own} if packed else {}
    attributes |= {"left_window_size": maybe(None, 1)} if opset == 25 else {}
    inputs = {
        name: ("float", ["B", length, heads * size] if packed else ["B", heads, length, size])
        for name, heads, length, size in (("q", count, "S", 4), ("k", own, "T", 4), ("v", own, "T", value_size))
    }
    outputs = {"y": 3 if packed else 4}
    if mask := maybe(["S", "L"], ["B", 1, "S", "L"], ["B", count, "S", "L"]):
        inputs["m"] = dice.pick("bool", "float"), mask
    if cache == "past":
        inputs |= {"pk": ("float", ["B", own, "P", 4]), "pv": ("float", ["B", own, "P", value_size])}
        outputs |= {"nk": 4, "nv": 4}
    elif cache and opset > 23:
        inputs["n"] = "int64", ["B"]
    modes = (2, 3) if attributes["softcap"] else (0, 3)  # the reference caps the scores of mode 0 too
    if (mode := maybe(None, None, *modes)) is not None:
        attributes["qk_matmul_output_mode"], outputs["qk"] = mode, 4
    listed = ",".join(f"{name}={value}" for name, value in attributes.items() if value is not None)
    ports = ",".join(f"{kind}[{','.join(map(str, dims))}] {name}" for name, (kind, dims) in inputs.items())
    results = ",".join(f"float[{','.join('?' * rank)}] {name}" for name, rank in outputs.items())
    node = f"{_slots('y nk nv qk', outputs)} = Attention{listed and f'<{listed}>'}({_slots('q k v m pk pv n', inputs)})"
    shortfall = dice.number(0, int(opset > 23))
    return parse(f"({ports}) => ({results}) {{ {node} }}", opset), list(_feeds(inputs, shortfall))


def _slots(names, present):
    return ",".join(name if name in present else '""' for name in names.split()).rstrip(',"')


def _feeds(inputs, shortfall):
    rng = np.random.default_rng(0)
    for batch, queries, keys, past in ((1, 1, 2, 0), (2, 3, 3, 2), (3, 4, 6, 3)):
        sizes = {"B": batch, "S": queries, "T": keys, "P": past, "L": keys + past * ("pk" in inputs) - shortfall}
        feed = {}
        for name, (kind, dims) in inputs.items():
            data = rng.uniform(-1, 1, [sizes.get(dim, dim) for dim in dims]).astype(np.float32)
            feed[name] = data > 0 if kind == "bool" else (data > 0) + np.int64(1) if kind == "int64" else data
        yield feed


@drawn(44)
def test_any_attention_keeps_its_values(dice):
    build = dice.seed < 4
    model, data = attentions(dice)
    target = dice.pick(*ALL_TARGETS)
    check(None, model, target=target, builds=build, reference=True, data=data)
