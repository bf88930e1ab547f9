"""Comparisons of arrays that say what went wrong. docs/comparing.md is the guide."""

from polyfix.compare.boxes import Detections, compare_boxes
from polyfix.compare.raw import read_raw
from polyfix.compare.result import Comparison
from polyfix.compare.tensors import compare
from polyfix.compare.unordered import TopK, compare_rows, compare_top_k

__all__ = ["Comparison", "Detections", "TopK", "compare", "compare_boxes", "compare_rows", "compare_top_k", "read_raw"]
