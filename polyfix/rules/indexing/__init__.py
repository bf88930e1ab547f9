"""Operators that gather, scatter, select or pad elements."""
