"""Remainders of products, computed in 32 bits."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.targets.hashes import FITS, INT32_MAX, formula, hash_overflows


@rule("Mod", cures=hash_overflows, order=-1)
def modular_product_in_parts(op: Site, x: Tensor, modulus: Tensor) -> Tensor:
    """(a * b + c) % n = ((a % n) * (b % n) % n + c % n) % n, so that no step passes 32 bits.

    Where even the product of two remainders would, b is taken digit by digit, as in long multiplication.
    `n` is a constant of at most 2^30. The operands themselves must fit in 32 bits, which the checks look into.
    """
    n = int(modulus.constant.item())
    base = INT32_MAX // n + 1  # a remainder times a digit below this fits

    def reduced(part: Tensor) -> Tensor:
        result = op.Mod(part, modulus)
        op.nodes[-1].meta[FITS] = True
        return result

    def product(a: Tensor, b: Tensor) -> Tensor:
        a, b = (b, a) if a.fact.is_constant else (a, b)
        most = int(b.constant.max(initial=0)) if b.fact.is_constant else n - 1
        if most < base:
            return reduced(a * b)
        radix, places = max(base - 1, 2), [1]
        while places[-1] * radix <= most:
            places.append(places[-1] * radix)
        total = reduced(a * (b / places.pop()))
        for place in reversed(places):
            total = reduced(reduced(total * radix) + reduced(a * op.Mod(b / place, radix)))
        return total

    def remainder(part: Tensor) -> Tensor:
        if part.fact.value is not None:
            return op.const(part.constant % n)
        if (node := formula(part.value, op.facts)) is None:
            return reduced(part)
        a, b = (remainder(op.tensor(value)) for value in node.inputs)
        return product(a, b) if node.op_type == "Mul" else reduced(op.emit(node.op_type, a, b))

    return remainder(x)
