import numpy as np
import pytest
from dice import TARGETS, Fixed, Static, check, declined, drawn, one_node
from harness import Case, frozen, parse, rewrite, rule_tests
from models.htp import htp, unary, within

POOL = "(float[B,2,6,7] x) => (float[B,2,H,W] y) { y = %s<kernel_shape=[2,2], dilations=[%d,1]>(x) }"
INDICES = "(float[B,2,6] x) => (float[B,2,W] y%s) { y, i = MaxPool<kernel_shape=[2]>(x) }"
USED = ", int64[B,2,W] i"
GLOBAL = "(float[B,2,T] x) => (float[B,2,1] y) { y = GlobalLpPool<p=%d>(x) }"
UNPOOL = """(float[B,2,4,6] x) => (float[B,2,4,6] y) {
    pooled, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)
    y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(pooled, at)
}"""
FOLD = """(float[B,18,9] x) => (float[B,2,5,5] y) <int64[2] image = {5,5}, int64[2] block = {3,3}> {
    y = Col2Im<strides=[2,2], pads=[1,1,1,1]>(x, image, block)
}"""
LRN = "(float[B,6,2,3] x) => (float[B,6,2,3] y) { y = LRN<size=%d, alpha=0.5>(x) }"
WIDE = "(float[B,1,250,400] x) => (float[B,1,1,W] y) { y = AveragePool<kernel_shape=[250,%d]>(x) }"
HTP_POOL = "(float[1,3,8,8] x) => (float[1,3,?,?] y) {{ y = AveragePool<{}>(x) }}"

OVERSIZED = """(float[B,2,7,7] x) => (float[B,2,1,1] y)
    { y = AveragePool<kernel_shape=[400,400], strides=[500,500], ceil_mode=1, count_include_pad=1>(x) }"""
QUANTIZED = """(float[1,4,{},9] x) => (float[1,4,?,?] y) <float s = {{0.004}}, uint8 z = {{3}}> {{
    a = Abs(x)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)
    p = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1{}>(d)
    r = QuantizeLinear(p, s, z)  y = DequantizeLinear(r, s, z) }}"""

CASES = [
    *(
        unary(
            rule,
            "float",
            "2,2,6,6",
            f"{name}<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1]>(x)",
            result="float[2,2,4,4]",
            id="padded",
        )
        for rule, name in (("max-pool-by-gather", "MaxPool"), ("lp-pool-by-gather", "LpPool"))
    ),
    unary(
        "scale-lp-pool",
        "float",
        "1,2,6,6",
        "LpPool<kernel_shape=[2,2]>(x)",
        result="float[1,2,5,5]",
        options=within(-900, 900),
    ),
    Case("lrn-by-gather", LRN % 17, LRN % 15, builds=["top"]),
    Case("average-pool-by-gather", WIDE % 400, WIDE % 399, id="wide", scopes=["top"], builds=["top"]),
    Case(
        "lp-pool-by-gather",
        "(float[B,2,6] x) => (float[B,2,5] y) { y = LpPool<kernel_shape=[2]>(x) }",
        {"target": "qnn-htp"},
        id="line",
        scopes=["top"],
        builds=["top"],
    ),
    Case("drop-pool-indices", INDICES % "", INDICES % USED, builds=["top"]),
    Case("max-pool-by-gather", POOL % ("MaxPool", 2), POOL % ("MaxPool", 1), builds=["top"]),
    Case("average-pool-by-gather", POOL % ("AveragePool", 2), POOL % ("AveragePool", 1), opset=19, builds=["top"]),
    Case("lp-pool-by-gather", POOL % ("LpPool", 2), POOL % ("LpPool", 1), builds=["top"]),
    Case("decompose-global-lp-pool", GLOBAL % 3, GLOBAL % 2, builds=["top"]),
    Case("max-unpool-by-scatter", UNPOOL, frozen(x=np.ones((1, 2, 4, 6))), builds=["top"]),
    Case("col2im-by-gather", FOLD, frozen(x=np.ones((1, 18, 9))), builds=["top"]),
    unary(
        "max-pool-by-gather",
        "float",
        "1,2,6,6",
        "MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)",
        result="float[1,2,4,4]",
        near_miss="(float[1,2,6,6] x) => (float[1,2,5,5] y) { y = MaxPool<kernel_shape=[2,2]>(x) }",
    ),
    htp(
        "average-pool-by-conv",
        HTP_POOL.format("kernel_shape=[3,3], strides=[2,2], ceil_mode=1"),
        near_miss=HTP_POOL.format("kernel_shape=[2,2], strides=[2,2], ceil_mode=1"),
    ),
    htp("average-pool-by-conv", HTP_POOL.format('kernel_shape=[2,2], auto_pad="SAME_UPPER"'), id="same"),
    Case("shrink-pool-window", OVERSIZED, OVERSIZED.replace("[400,400]", "[7,7]"), opset=19),
    htp("average-pool-by-tiles", QUANTIZED.format(8, ""), near_miss=QUANTIZED.format(9, "")),
    htp("average-pool-by-tiles", QUANTIZED.format(8, ", pads=[1,1,1,1], count_include_pad=1"), id="counted"),
    htp("average-pool-by-tiles", QUANTIZED.format(8, ", pads=[1,1,1,1]"), id="padded"),
]
test_rule = rule_tests(CASES)


def sliding(dice, rank):
    """Attributes, and sizes at which each window has a tap inside."""
    kernel, dilations = dice.numbers(1, 3, rank), [2, *dice.numbers(1, 2, rank - 1)]
    pads = [dice.number(0, size - 1) for size in kernel * 2]
    sizes = [(k - 1) * d + dice.number(2, 5) for k, d in zip(kernel, dilations, strict=True)]
    return {"kernel_shape": kernel, "dilations": dilations, "strides": dice.numbers(1, 3, rank), "pads": pads}, sizes


@drawn(12)
def test_max_pool(dice):
    attributes, sizes = sliding(dice, dice.number(1, 3))
    x = dice.integers([2, 2, *sizes], -3, 3).astype(dice.pick("float32", "int8"))
    attributes |= {"ceil_mode": dice.number(0, 1), "storage_order": dice.number(0, 1)}
    model, feed = one_node("MaxPool", [dice.pick(x, Static(x))], outputs=dice.number(1, 2), **attributes)
    check("max-pool-by-gather", model, feed, target=dice.pick(*TARGETS), exact=True)


@drawn(12)
def test_average_and_lp_pool(dice):
    attributes, sizes = sliding(dice, dice.number(1, 3))
    x, ceil_mode = dice.floats([2, 2, *sizes]), dice.number(0, 1)
    padded = 0 if ceil_mode else dice.number(0, 1)
    model, feed = one_node("AveragePool", [x], ceil_mode=ceil_mode, count_include_pad=padded, **attributes)
    check("average-pool-by-gather", model, feed, target=dice.pick(*TARGETS))
    check("lp-pool-by-gather", *one_node("LpPool", [x], ceil_mode=ceil_mode, p=dice.number(1, 3), **attributes))


@drawn(8)
def test_same_padding_with_dilation(dice):
    attributes, sizes = sliding(dice, 2)
    attributes |= {"pads": None, "kernel_shape": [3, 3], "auto_pad": dice.pick("SAME_UPPER", "SAME_LOWER")}
    model, feed = one_node("AveragePool", [dice.floats([1, 2, *sizes])], **attributes)
    check("average-pool-by-gather", model, feed, reference=True)


def test_a_tap_just_past_the_padding_counts():
    x = np.array([[[2, 4, 6, 8]]], np.float32)
    attributes = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    check("average-pool-by-gather", *one_node("AveragePool", [x], **attributes), expected=[np.float32([[[4, 3]]])])
    assert "overhangs" in declined(one_node("AveragePool", [Static(x)], **attributes | {"strides": [3]})[0])


@drawn(6)
def test_lrn(dice):
    x = dice.floats([2, *dice.numbers(1, 6, dice.number(1, 3))])
    model, feed = one_node("LRN", [x], size=dice.pick(2, 4, 18), alpha=0.7, beta=dice.pick(0.5, 0.75), bias=2.0)
    check("lrn-by-gather", model, feed, reference=True)


@drawn(10)
def test_col2im(dice):
    attributes, sizes = sliding(dice, rank := dice.number(1, 3))
    block, pads = np.array(attributes.pop("kernel_shape")), np.array(attributes["pads"])
    room = sizes + pads[:rank] + pads[rank:] - (block - 1) * attributes["dilations"] - 1
    x = dice.floats([2, 2 * block.prod(), np.prod(room // attributes["strides"] + 1)])
    image = dice.pick(Fixed, Static)(np.array(sizes))
    check("col2im-by-gather", *one_node("Col2Im", [x, image, Fixed(block)], **attributes), reference=True)


def test_pads_as_large_as_the_kernel_are_a_blocker():
    def blockers(**attributes):
        model, _ = one_node("AveragePool", [np.zeros([1, 1, 5, 5], np.float32)], kernel_shape=[2, 3], **attributes)
        return [blocker.operator for blocker in rewrite(model).blockers]

    assert blockers(pads=[0, 0, 2, 0]) == ["AveragePool"]
    assert blockers(pads=[0, 0, 2, 0], count_include_pad=1) == blockers(pads=[1, 2, 1, 2]) == []


@drawn(12)
def test_ceil_mode_drops_a_window_that_starts_in_the_padding(dice):
    x = dice.floats([1, 2, dice.pick(3, 5, 7), dice.number(3, 8)])
    attributes = {"kernel_shape": [2, 3], "strides": [2, dice.number(1, 4)], "pads": [1, dice.number(0, 2), 1, 0]}
    inputs = [Static(x, dice.pick(0, 4))]
    model, feed = one_node(dice.pick("AveragePool", "LpPool", "MaxPool"), inputs, ceil_mode=1, **attributes)
    check("ceil-mode-as-pads", model, feed, target=dice.pick("trt-rtx", "trt10.3"))


def test_ceil_mode_stays_where_each_window_starts_inside():
    for x, pad in ((np.zeros([1, 1, 5], np.float32), 0), (Static(np.zeros([1, 1, 4], np.float32)), 1)):
        model, _ = one_node("MaxPool", [x], kernel_shape=[2], strides=[2], pads=[pad, pad], ceil_mode=1)
        assert not rewrite(model).fixes


@drawn(8)
def test_a_window_past_its_input_takes_all_of_it(dice):
    x, (operator, reduce) = dice.floats([2, 3, 4, 6]), dice.pick(("MaxPool", np.max), ("AveragePool", np.mean))
    settings = {"kernel_shape": [dice.number(5, 9), 2], "strides": [9, 2], "ceil_mode": dice.number(0, 1)}
    model, feed = one_node(operator, [Static(x, dice.pick([0], [0, 2]))], opset=19, **settings)
    expected = reduce(x.reshape(2, 3, 1, 4, 3, 2), axis=(3, 5))
    check(None, model, feed, expected=[expected], builds=dice.seed < 2)


@pytest.mark.parametrize(("most", "stays"), [(65_535, True), (65_536, False)])
def test_average_pool_of_a_large_batch(most, stays):
    model = parse("(float[B,1,1,8] x) => (float[B,1,1,4] y) { y = AveragePool<kernel_shape=[1,2], strides=[1,2]>(x) }")
    result = rewrite(model, "trt11.1", profile={"x": [[size, 1, 1, 8] for size in (1, 2, most)]})
    assert (result.blockers, "AveragePool" in result.operators) == ([], stays)
