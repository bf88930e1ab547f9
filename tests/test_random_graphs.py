"""Graphs that mix the operators: each is fixed whole, and computes the same. scripts/random-graphs runs many more."""

import os

from dice import ALL_TARGETS, check, drawn
from harness import assert_same_outputs, htp_errors
from models.mixtures import Mixture

BUILDS = bool(os.environ.get("POLYFIX_TEST_BUILDS"))


@drawn(20)
def test_tensorrt(dice):
    graph = Mixture(dice, dice.number(4, 14))
    needs_more_than_rtx = any(node.op_type in ("NonZero", "ScatterElements") for node in graph.nodes)
    target = "trt-rtx" if needs_more_than_rtx else dice.pick("trt8.5", *ALL_TARGETS)  # it builds them all here
    options = {"target": target, "profile": graph.profile, "no_bool": dice.number(0, 3) == 0}
    result = check(None, graph.model, graph.feeds[1], builds=dice.seed < 4, tolerance=1e-4, **options)
    assert_same_outputs(graph.model, result.model, graph.feeds[:1], 1e-4)


@drawn(8)
def test_htp(dice):
    graph = Mixture(dice, dice.number(4, 14), is_static=True)
    result = check(None, graph.model, graph.feeds[1], target="qnn-htp", tolerance=1e-4, no_bool=dice.flip())
    if BUILDS or dice.seed < 4:
        assert htp_errors(result.model, result.model, graph.feeds) == []
