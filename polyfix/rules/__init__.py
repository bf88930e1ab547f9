"""The rewrites, one module per operator family. docs/writing-rules.md is the guide."""
