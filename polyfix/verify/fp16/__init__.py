"""Runs a model as a GPU would in FP16, and measures how large its tensors get."""
