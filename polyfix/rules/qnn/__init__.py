"""Rewrites for the QNN HTP. Its shapes are static, so these rules may rely on that."""
