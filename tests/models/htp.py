"""Cases for the HTP. Each original fails on the real simulator, and each result runs there."""

import functools

from harness import Case

ELSEWHERE = {"target": "trt-rtx"}
htp = functools.partial(Case, near_miss=ELSEWHERE, target="qnn-htp", scopes=("top",), builds=("top",))
everywhere = functools.partial(htp, scopes=("top", "if", "function"))


def within(low, high):
    return {"value_ranges": {"x": (low, high)}}


def unary(rule, dtype, shape, call, constants="", result=None, **fields):
    result = result or f"{dtype}[{shape}]"
    return htp(rule, f"({dtype}[{shape}] x) => ({result} y) <{constants}> {{ y = {call} }}", **fields)


SIGNED = {"options": within(-24000, 24000)}
