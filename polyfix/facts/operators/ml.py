"""The operators of ai.onnx.ml, for most of which ONNX infers no shape."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact
from polyfix.facts.symbolic import Dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView

T = ir.DataType


def _samples(view: NodeView) -> Dim:
    """A vector is one sample."""
    return view[0].dims[0] if view[0].rank > 1 else 1


@infers("ai.onnx.ml::Imputer", "ai.onnx.ml::Normalizer", "ai.onnx.ml::Scaler")
def rescaled(view: NodeView) -> Fact:
    return Fact(view[0].dtype if view.node.op_type == "Imputer" else T.FLOAT, view[0].shape)


@infers("ai.onnx.ml::ArrayFeatureExtractor")
def extracted(view: NodeView) -> Fact:
    return Fact(view[0].dtype, [*(view[0].dims[:-1] or [1]), symbolic.product(view[1].dims)])


@infers("ai.onnx.ml::FeatureVectorizer")
def vectorized(view: NodeView) -> Fact:
    return Fact(T.FLOAT, [_samples(view), sum(view.attr("inputdimensions", ()))])


@infers("ai.onnx.ml::LinearRegressor", "ai.onnx.ml::TreeEnsembleRegressor")
def regression(view: NodeView) -> Fact:
    return Fact(T.FLOAT, [_samples(view), view.attr("targets", view.attr("n_targets", 1))])


@infers("ai.onnx.ml::TreeEnsembleClassifier")
def classification(view: NodeView) -> list[Fact]:
    names = view.attr("classlabels_strings")
    classes = len(names or view.attr("classlabels_int64s", ()))
    return [Fact(T.STRING if names else T.INT64, [_samples(view)]), Fact(T.FLOAT, [_samples(view), classes])]
