"""Qualcomm's QNN HTP, behind ONNX Runtime's QNN provider."""
