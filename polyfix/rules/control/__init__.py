"""If, Loop, Scan, functions, and the sequences that pass through them."""
