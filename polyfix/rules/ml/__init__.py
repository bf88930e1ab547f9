"""The domain ai.onnx.ml, in which scikit-learn's models are exported. Where its text is vague, ONNX Runtime counts."""
