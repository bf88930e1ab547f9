"""Quantized models. The rewrites are exact to the bit, since each later quantization would amplify an error."""
