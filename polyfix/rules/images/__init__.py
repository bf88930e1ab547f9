"""Operators that resize, sample or select from images."""
