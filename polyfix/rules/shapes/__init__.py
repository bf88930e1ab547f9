"""Operators on shapes, and tensors of too many axes."""
