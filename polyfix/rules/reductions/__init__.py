"""Operators that reduce, accumulate, count or rank along an axis."""
