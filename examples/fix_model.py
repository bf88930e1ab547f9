"""Fixes a model of make_models.py, and says what was done and what is left."""

import polyfix

result = polyfix.fix("two_blockers.onnx", output="fixed.onnx", target="trt10.8")
for fix in result.report.fixes:
    print(f"fixed {fix.operator} '{fix.node}' by {fix.rule}")
for blocker in result.report.blockers:
    print(f"left {blocker.operator} '{blocker.node}': {blocker.advice}")
