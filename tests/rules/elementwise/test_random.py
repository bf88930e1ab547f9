import numpy as np
from dice import one_node
from harness import parse, rewrite, rtx_errors, rule_tests, runner, sample_feeds
from models.htp import unary

CASES = [
    unary("drop-dropout", "float", "3", "Dropout(x)"),
]
test_rule = rule_tests(CASES)


def test_multinomial_keeps_the_distribution():
    chances = np.float32([[0.5, 0, 0.2, 0.3, 0], [0, 0.9, 0, 0, 0.1]])
    logits = np.log(chances, where=chances > 0, out=np.full_like(chances, -np.inf)) + 50
    model, feed = one_node("Multinomial", [logits], sample_size=20000, seed=1.0)
    result = rewrite(model, profile={"x0": [[1, 1], [2, 5], [2, 5]]})
    assert "draw-multinomial" in result.rules
    (samples,) = runner(result.model)(feed)
    shares = np.array([np.bincount(row, minlength=5) for row in samples]) / 20000
    assert samples.dtype == np.int32
    assert not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=0.02)


def test_bernoulli_draws_ones_with_the_given_chance():
    result = rewrite(parse("(float[N,3] p) => (float[N,3] y) { y = Bernoulli(p) }"))
    (drawn,) = runner(result.model)({"p": np.tile(np.float32([0, 0.9, 1]), (10000, 1))})
    assert ("draw-bernoulli" in result.rules, result.blockers) == (True, [])
    np.testing.assert_allclose(drawn.mean(axis=0), [0, 0.9, 1], atol=0.05)


def test_seed_is_a_blocker_until_the_user_gives_it_up():
    model = parse("(float[2] x) => (float[2] y) { y = RandomUniformLike<seed=1.0>(x) }")
    assert [blocker.misread for blocker in rewrite(model).blockers] == [True]
    assert rewrite(model, enable=("drop-random-seed",)).blockers == []


def test_numbers_in_the_shape_of_a_constant_are_drawn_by_that_shape():
    model = parse("""(float[B,2] x) => (float[B,2] y) <float[2] like={0, 0}> {
        noise = RandomUniformLike<low=5.0, high=6.0>(like)  y = Add(x, noise) }""")
    result = rewrite(model, "trt10.3")
    assert "draw-by-shape" in result.rules
    (y,) = runner(result.model)({"x": np.zeros((1, 2), np.float32)})
    assert y.shape == (1, 2) and ((y >= 5) & (y <= 6)).all()
    assert not rtx_errors(result.model, result.work, *sample_feeds(result.work))
