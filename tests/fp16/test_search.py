"""The search for the nodes that lose accuracy: its effort, and what it keeps when it is cut short."""

import numpy as np
import pytest
from fp16.halving import InProcess, once, with_weights

from polyfix.passes.fp16 import search
from polyfix.report import Outcome
from polyfix.verify.fp16.examiner import Examiner

LAYERS, FAULTY = 32, (5, 27)
FEED = {"x": np.random.default_rng(1).uniform(-1, 1, (4, 8)).astype(np.float32)}


def searched(**options):
    """A chain of layers. Two of them add 3,000 and take it away again."""
    body = ""
    for i in range(LAYERS):
        step = f"up{i} = Add(h{i}, big)  r{i} = Sub(up{i}, big)" if i in FAULTY else f"r{i} = Tanh(h{i})"
        body += f" {step}  m{i} = MatMul(r{i}, w)  h{i + 1} = Add(m{i}, h0)"
    text = f"(float[4,8] x) => (float[4,8] h{LAYERS}) <float big = {{3000}}> {{ h0 = MatMul(x, v) {body} }}"
    result, _ = once(with_weights(text, v=0.4, w=0.25), {"value_ranges": {"x": (-1, 1)}, **options})
    return result, sum(f"m{i}" not in result.reasons for i in range(LAYERS))


def test_it_takes_ten_trials_worth_of_runs_and_few_loads(monkeypatch):
    calls, call = [], InProcess.call
    monkeypatch.setattr(search, "FREE_SECONDS", 0)
    monkeypatch.setattr(InProcess, "call", lambda self, name, *rest: calls.append(name) or call(self, name, *rest))
    result, layers = searched()
    assert result.check.outcome == Outcome.PASSED and layers == LAYERS and result.error(FEED) < 0.01
    assert calls.count("run") < 16 + 10 * 4  # 4 inputs in a trial, after the original's runs and the first trial
    assert calls.count("load") <= 8


@pytest.mark.parametrize("stop", ["Ctrl-C", "--timeout"])
def test_cut_short_it_ends_on_a_model_that_passed(monkeypatch, stop):
    harm, clock = Examiner.harm, [0]

    def harm_until_stopped(self, *arguments):
        if self.measurements == 4 and stop == "Ctrl-C":
            raise KeyboardInterrupt
        clock[0] += 15
        return harm(self, *arguments)

    monkeypatch.setattr(Examiner, "harm", harm_until_stopped)
    monkeypatch.setattr(search, "monotonic", lambda: clock[0])
    result, layers = searched(timeout=50 if stop == "--timeout" else 1800)
    assert ("interrupted" if stop == "Ctrl-C" else stop) in result.check.detail
    assert any("search ended" in kept.detail for kept in result.report.kept_in_fp32)
    assert result.check.outcome == Outcome.PASSED and layers > LAYERS / 2 and result.error(FEED) < 0.01


def test_a_second_interrupt_stops_the_run(monkeypatch):
    def interrupt(*_):
        monkeypatch.setattr(Examiner, "fault", interrupt)
        raise KeyboardInterrupt

    harm = Examiner.harm
    monkeypatch.setattr(
        Examiner, "harm", lambda self, *rest: (harm if self.measurements < 4 else interrupt)(self, *rest)
    )
    with pytest.raises(KeyboardInterrupt):
        searched()
