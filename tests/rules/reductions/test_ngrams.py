import itertools

import numpy as np
from dice import check, drawn, one_node
from harness import Case, rule_tests

BIGRAMS = """(int32[B,%s] x) => (float[B,3] y) {
    y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=2, max_skip_count=1,
        ngram_counts=[0,1], ngram_indexes=[2,0,1], pool_int64s=[1, 0,1, 1,1]>(x)
}"""

CASES = [
    Case("tf-idf-by-comparison", BIGRAMS % 9, BIGRAMS % "T", options={"value_ranges": {"x": (0, 2)}}, builds=["top"]),
]
test_rule = rule_tests(CASES)


@drawn(12)
def test_tf_idf(dice):
    pools = [dice.rng.permutation(list(itertools.product(range(3), repeat=n)))[: dice.number(1, 3)] for n in (1, 2, 3)]
    total, shortest = sum(map(len, pools)), dice.number(1, 3)
    attributes = {
        "mode": dice.pick("TF", "IDF", "TFIDF"),
        "min_gram_length": shortest,
        "max_gram_length": dice.number(shortest, 3),
        "max_skip_count": dice.number(0, 3),
        "ngram_counts": np.cumsum([0, pools[0].size, pools[1].size]),
        "ngram_indexes": dice.rng.permutation(total),
        "pool_int64s": np.concatenate(pools, axis=None),
        "weights": dice.pick(None, dice.floats(total).tolist()),
    }
    x = dice.integers(dice.numbers(1, 12, dice.number(1, 2)), 0, 2, dice.pick("int32", "int64"))
    check("tf-idf-by-comparison", *one_node("TfIdfVectorizer", [x], **attributes))
