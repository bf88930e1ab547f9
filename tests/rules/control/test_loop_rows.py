import numpy as np
import pytest
from harness import Case, assert_same_outputs, parse, rewrite, rtx_errors, rule_tests, sample_feeds
from models.loops import looping

APPENDING = looping("r = Gather(x, here) e = Add(r, row) b = Concat<axis=0>(a, e)")
CASES = [
    Case(
        "stack-appended-rows",
        APPENDING,
        APPENDING.replace("Add(r, row)", "Add(r, a)"),
        scopes=["top", "function"],
        builds=["top"],
    )
]
test_rule = rule_tests(CASES)

NUMBERS = """<int64[1] zero={0}, int64[1] one={1}, int64[2] two_axes={0,1}, int64[2] ones={1,1}, int64[2] naughts={0,0},
    int64[2] image={9,11}, int64[3] blank={0,9,11}, int64[2] no_rows={0,1}, int64[1] two={2}, int64[1] four={4},
    int64 z={0}, bool yes={1}, int64[2] line={1,-1}, float least={1}, float most={12}>"""
BOX = "mask = Gather(masks, i) m = Unsqueeze(mask, two_axes) box = Gather(boxes, i)"
# A box is its first row and column, then those behind its last. It may reach past the image on any side.
PASTE = f"""(float[N,4,4] masks, int64[N,4] boxes) => (float[?,9,11] y) {NUMBERS} {{
    size = Shape(masks) n = Gather(size, z) start = ConstantOfShape(blank)
    y = Loop(n, yes, start) <body = step (int64 i, bool c, float[?,9,11] a) => (bool d, float[?,9,11] b) {{
        d = Identity(c) {BOX} low = Slice(box, zero, two) high = Slice(box, two, four) sides = Sub(high, low)
        sizes = Concat<axis=0>(ones, sides) big = Resize<%s>(m, , , sizes) plane = Squeeze(big, two_axes)
        from = Max(low, naughts) to = Min(high, image) first = Sub(from, low) last = Sub(to, low)
        part = Slice(plane, first, last) rest = Sub(image, to) %s row = Unsqueeze(whole, zero)
        b = Concat<axis=0>(a, row) }}> }}"""
BY_PAD = "pads = Concat<axis=0>(from, rest) e = Sigmoid(part) whole = Pad(e, pads)"
BY_CONCAT = """top, left = Split<num_outputs=2>(from) bottom, right = Split<num_outputs=2>(rest)
    w = Shape<start=1>(part) s1 = Concat<axis=0>(top, w) s2 = Concat<axis=0>(bottom, w)
    above = ConstantOfShape(s1) below = ConstantOfShape(s2) strip = Concat<axis=0>(above, part, below)
    h = Shape<end=1>(strip) s3 = Concat<axis=0>(h, left) s4 = Concat<axis=0>(h, right)
    before = ConstantOfShape(s3) after = ConstantOfShape(s4) whole = Concat<axis=1>(before, strip, after)"""
MASKS = np.random.default_rng(0).normal(size=(5, 4, 4)).astype(np.float32)


@pytest.mark.parametrize(
    ("mode", "placing", "target"),
    [
        ('mode="linear"', BY_CONCAT, "trt-rtx"),
        ('mode="linear", coordinate_transformation_mode="align_corners"', BY_CONCAT, "trt10.3"),
        ('mode="cubic"', BY_PAD, "trt10.3"),
        ('coordinate_transformation_mode="asymmetric", nearest_mode="floor"', BY_PAD, "trt10.3"),
    ],
    ids=["linear", "corners", "cubic", "nearest"],
)
def test_masks_are_pasted_into_their_boxes(mode, placing, target):
    fixed = rewrite(model := parse(PASTE % (mode, placing)), target)
    boxes = np.array([[1, 2, 6, 9], [-3, -5, 4, 4], [5, 6, 14, 30], [-2, -2, 12, 13], [3, 3, 4, 4]])
    feeds = [{"masks": MASKS[:n], "boxes": boxes[:n]} for n in (1, 3, 5, 0)]
    assert fixed.blockers == []
    assert "Resize" not in fixed.operators
    assert_same_outputs(model, fixed.model, feeds)
    if target == "trt-rtx":
        assert rtx_errors(fixed.model, fixed.work, sample_feeds(fixed.work)[0], feeds[:3]) == []


def test_the_peak_of_each_resized_heat_map_is_found():
    model = parse(f"""(float[N,4,4] masks, float[N,2] given) => (int64[?,1] y) {NUMBERS} {{
        size = Shape(masks) n = Gather(size, z) boxes = Clip(given, least, most)
        start = ConstantOfShape<value=int64[1]{{0}}>(no_rows)
        y = Loop(n, yes, start) <body = step (int64 i, bool c, int64[?,1] a) => (bool d, int64[?,1] b) {{
            d = Identity(c) {BOX} sides = Cast<to=7>(box) sizes = Concat<axis=0>(ones, sides)
            big = Resize<mode="cubic">(m, , , sizes) flat = Reshape(big, line) peak = ArgMax<axis=1>(flat)
            b = Concat<axis=0>(a, peak) }}> }}""")
    fixed, sides = rewrite(model), np.array([[7, 5], [1, 1], [40, 40], [2, 11], [-3, 6]], np.float32)
    assert fixed.blockers == []
    assert_same_outputs(model, fixed.model, [{"masks": MASKS[:n], "given": sides[:n]} for n in (5, 0)])
