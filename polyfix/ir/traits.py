"""What operators have in common. Code that asks "does this node only move data?" asks here."""

from __future__ import annotations


def _operators(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Operators that only move data, from the least freedom to the most. Each set includes those above it.
# The result has the first input's elements, in the same order.
RESHAPING = _operators("Flatten Identity Reshape Squeeze Unsqueeze")
# It has the same elements in any order.
REORDERING = RESHAPING | _operators("DepthToSpace ReverseSequence SpaceToDepth Transpose")
# Each of its elements is one of the first input's.
PICKING = REORDERING | _operators("Expand Gather GatherElements GatherND Slice Split Tile")
# Each of its elements is one of some input's, or a filler such as 0.
MOVING = PICKING | _operators("CenterCropPad Compress Concat Pad TensorScatter Trilu Where")
# These give the same in any element type that holds the values.
TYPE_BLIND = MOVING | _operators(
    "Constant ConstantOfShape Equal EyeLike If IsInf IsNaN Loop NonZero OneHot Scan Shape Size"
)

# Functions of one number, whose result has the input's type and shape.
POINTWISE = _operators("""
    Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    LeakyRelu Log Mish Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu
""")
COMPARISONS = _operators("Equal Greater GreaterOrEqual Less LessOrEqual")
CASTS = _operators("Cast CastLike")
# Each element of the result comes from the inputs' elements at the same place, after broadcasting.
ELEMENTWISE = POINTWISE | COMPARISONS
ELEMENTWISE |= _operators("Abs Add And Cast Clip Div Identity IsInf IsNaN Max Mean Min Mod Mul Neg Not Or Pow PRelu")
ELEMENTWISE |= _operators("Sub Sum Where Xor")
REDUCTIONS = frozenset(f"Reduce{kind}" for kind in _operators("L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"))

# How many elements these give depends on the elements that they get.
SELECTING = _operators("Compress NonMaxSuppression NonZero Unique")
# For each operator, the inputs whose values set the size of its output.
SIZING_INPUTS = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Tile": (1,),
    "TopK": (1,),
}

RECURRENT = _operators("GRU LSTM RNN")
# Where a network does its work.
LAYERS = RECURRENT | _operators("Attention Conv ConvTranspose DeformConv Einsum Gemm MatMul STFT")
RANDOM_OPERATORS = _operators(
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)

# TensorRT chooses its INT8 kernels by where these stand, so they are never folded or merged.
QUANTIZING_OPERATORS = _operators("QuantizeLinear DequantizeLinear")
QUANTIZING = _operators("QuantizeLinear com.microsoft::QuantizeLinear")
DEQUANTIZING = _operators("DequantizeLinear com.microsoft::DequantizeLinear")
# Layers that take quantized integers as they are.
INTEGER_LAYERS = _operators("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
