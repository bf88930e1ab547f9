"""Booleans as the numbers 0 and 1, for `--no-bool`.

The rules go through a graph in order. Each leaves its result as a Cast to bool of a mask, a tensor of
0 and 1 in any numeric type. The next rule reads through that Cast, which is dead in the end.
"""
