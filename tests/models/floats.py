"""Models that compute in another floating-point type."""


def through(kind, node="h", attributes="", shape="[B,4]"):
    """From FLOAT to the type, through the node, and back."""
    inner = "r = Identity(h)" if node == "h" else node
    return f"(float{shape} x) => (float{shape} y) {{ h = Cast<to={kind}{attributes}>(x) {inner} y = Cast<to=1>(r) }}"
