"""The checks: data to run on, runs on the CPU, and the one definition of "the same"."""
