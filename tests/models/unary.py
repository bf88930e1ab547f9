"""Models of one operator with one input."""

UNARY = "(float[B,%s] x) => (float[B,%s] y) { y = %s(x) }"


def unary(operator, width=3):
    return UNARY % (width, width, operator)
