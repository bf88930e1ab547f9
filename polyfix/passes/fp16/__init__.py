"""`--fp16`: which nodes can change their type, which must not, and the conversion. `convert.py` has the pass."""
