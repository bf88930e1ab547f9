"""The detector of the manual at a small size, and data like a trained head's."""

from pathlib import Path

import numpy as np
from harness import parse

TEXT = (Path(__file__).parents[2] / "examples" / "detector.onnxtxt").read_text()


def detector(boxes=200, most=20):
    small = TEXT.replace("84,8400", f"7,{boxes}").replace("{4, 80}", "{4, 3}").replace("{300}", f"{{{most}}}")
    return parse(small)


def heads(boxes=200):
    """Crowds of overlapping boxes, of which some, all, one and none pass the threshold, and then with equal scores."""
    rng = np.random.default_rng(0)
    places = rng.uniform(50, 600, (2, 12))[:, rng.integers(0, 12, boxes)] + rng.normal(0, 12, (2, boxes))
    geometry, scores = np.concatenate([places, rng.uniform(40, 90, (2, boxes))]), rng.random((3, boxes))
    single = np.where(scores == scores.max(), scores, 0)
    kinds = (scores**12, scores / 2 + 0.5, single, scores / 5, np.round(scores * 3) / 3, scores * 0 + 0.9)
    return [{"head": np.concatenate([geometry, each])[None].astype(np.float32)} for each in kinds]
