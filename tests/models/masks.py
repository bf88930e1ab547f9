"""Models that select elements by a mask."""

NUMBERS = """<float naught={0}, int64 zero={0}, int64 one={1}, int64[1] first={0}, int64[1] second={1},
    int64[1] flat={-1}, int64[1] far={99}, float[3,3] w={1,2,3,-1,0,1,2,-2,1}>"""


def graph(nodes, result="float[B,T,3] y"):
    return f"(float[B,T,3] x) => ({result}) {NUMBERS} {{ {nodes} }}"
