"""Tests of the CUDA plugins. They import nothing from polyfix."""
