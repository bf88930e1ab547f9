"""Transfer functions, one module per operator family. Other operators get ONNX's own inference."""
