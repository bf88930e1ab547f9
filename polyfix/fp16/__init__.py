"""`--fp16`: which nodes can change their type, the conversion, and its check under real rounding."""
