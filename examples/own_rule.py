"""A rule of your own. Run this file, or pass it to a command: `--load examples/own_rule.py`."""

import numpy as np
import onnx

import polyfix


@polyfix.rule("acme::ScaledTanh")
def expand_scaled_tanh(op: polyfix.Site, x: polyfix.Tensor, *, alpha: float = 1, beta: float = 1) -> polyfix.Tensor:
    """ScaledTanh(x) = alpha * tanh(beta * x)."""
    return alpha * op.Tanh(beta * x)


# No runtime has the operator. With this, the rewrite is verified all the same.
polyfix.register_operator("acme::ScaledTanh", numpy=lambda x, alpha=1, beta=1: alpha * np.tanh(beta * x))

if __name__ == "__main__":
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "acme": 1]>
        main (float[batch,4] x) => (float[batch,4] y) { y = acme.ScaledTanh <alpha = 1.7, beta = 0.6> (x) }
    """)
    result = polyfix.fix(model)
    print([node.op_type for node in result.model.graph.node])
    for check in result.report.checks:
        print(f"{check.name}: {check.outcome}")
