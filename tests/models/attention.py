"""Models of the standard Attention operator."""

from harness import Case


def half(attributes="", mask="", value_size=16):
    return f"""(float16[B,2,S,16] q, float16[B,2,T,16] k, float16[B,2,T,{value_size}] v {mask and f", {mask} m"})
        => (float16[B,2,S,{value_size}] y) {{ y = Attention{attributes}(q, k, v {mask and ", m"}) }}"""


def case(rule, text, near_miss, name, **more):
    return Case(rule, text, near_miss, name, **{"opset": 23, "scopes": ["top"], "reference": True} | more)
