"""Passes that move tensors from an element type that the target lacks into one that it has."""
