"""Models with a Loop over the rows of their input."""

import numpy as np

NUMBERS = """<bool yes={1}, float half={0.5}, float ten={10}, int64 zero={0}, int64 one={1}, int64 last={-1},
    int64 three={3}, int64 endless={9223372036854775807}, int64[1] first={0}, int64[1] second={1}>"""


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


def feeds(*lengths):
    return [{"x": np.random.default_rng(n).normal(size=(n, 2)).astype(np.float32)} for n in lengths]
