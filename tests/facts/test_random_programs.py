"""Whatever the facts claim holds in real runs, and rewriting on them changes nothing."""

import os

import numpy as np
import pytest
from facts.programs import INPUTS, random_program
from facts.soundness import Witness
from harness import assert_same_outputs, rewrite, runner

from polyfix.facts import Inference
from polyfix.files import load_model
from polyfix.ir.profile import Bounds

SEEDS = range(int(os.environ.get("POLYFIX_TEST_PROGRAMS", 60)))


def real_runs(program, least):
    run = runner(program.model())
    for feed in [program.feed, *(program.random_feed(least) for _ in range(25))]:
        try:
            yield feed, run(feed)
        except Exception:  # facts speak only of runs that succeed
            continue


@pytest.mark.parametrize("seed", SEEDS)
def test_facts_hold_in_every_run(seed):
    program = random_program(seed)
    model = load_model(program.model())
    for least in (0, 1):
        runs = list(real_runs(program, least))
        shapes = {name: np.array([feed[name].shape for feed, _ in runs]) for name in INPUTS}
        bounds = {name: Bounds(tuple(s.min(0).tolist()), tuple(s.max(0).tolist())) for name, s in shapes.items()}
        facts = Inference(model, bounds if least else None)
        facts.learn_all(model.graph)
        for feed, outputs in runs:
            witness = Witness(feed)
            for value, array in zip(model.graph.outputs, outputs, strict=True):
                witness.check(f"{value.name} = {value.producer().op_type}", facts[value], array)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_folding_keeps_the_outputs(seed):
    program = random_program(seed)
    model = program.model()
    del model.graph.output[: -len(model.graph.output) // 3]
    result = rewrite(model, "trt11.0")
    assert_same_outputs(model, result.model, [feed for feed, _ in real_runs(program, 1)])
    assert rewrite(result.model, "trt11.0").fixes == []
