"""Cases whose near miss has another element type."""

from harness import Case


def typed(rule, kind, text, miss="float", **more):
    """`T` in the text is the type; with another type the rule must not fire."""
    return Case(rule, text.replace("T[", f"{kind}["), text.replace("T[", f"{miss}["), **more)
