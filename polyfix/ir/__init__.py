"""Graphs as onnx-ir holds them: walking, the traits of operators, the one way to edit a model, and to cut one."""
