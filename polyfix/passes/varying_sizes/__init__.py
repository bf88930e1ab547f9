"""Computes on tensors of a fixed size, where the model's own sizes vary with the data or with a loop's iteration.

Such a tensor is held at its largest size, with the real elements first on each axis. `sources` starts these
padded tensors, `operators` and `layout` carry them through the graph, and `plan` decides where that removes a refusal.
Before that, `demand` makes the largest size smaller where only the first rows are read.
"""
