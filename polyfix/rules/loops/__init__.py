"""Loops in the form that TensorRT has: a trip count, tensors only, and the same shapes in every iteration."""
