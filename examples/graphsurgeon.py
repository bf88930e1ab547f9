"""polyfix as one step of a GraphSurgeon script: a `gs.Graph` goes in, and a new one comes out."""

import numpy as np
import onnx_graphsurgeon as gs

import polyfix

x, y = (gs.Variable(name, np.float32, ["batch", 4]) for name in "xy")
graph = gs.Graph([gs.Node("Mish", "activation", inputs=[x], outputs=[y])], [x], [y], opset=18, ir_version=10)

result = polyfix.fix(graph, target="trt8.6")
print([node.op for node in result.model.cleanup().toposort().nodes])
for fix in result.report.fixes:
    print(f"{fix.rule} at {fix.operator} '{fix.node}': {fix.grade}")
