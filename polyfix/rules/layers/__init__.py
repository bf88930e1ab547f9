"""The layers of a network: products, convolutions, pooling, norms, attention and recurrence."""
