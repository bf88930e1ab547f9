"""Cases for ONNX Runtime's own operators."""

from harness import Case

VECTORS = "float[4] g = {0.5,-1,2,1}, float[4] b = {0.1,0,-0.3,1}"


def case(rule, nodes, constants=VECTORS, ports="(float[B,S,4] x) => (float[B,S,4] y)", near_miss=None, **fields):
    text = f"{ports} <{constants}> {{ {nodes} }}"
    return Case(rule, text, near_miss, scopes=("top", "if", "loop"), builds=("top",), **fields)
