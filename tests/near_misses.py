"""What makes a near miss a true one: it keeps the rule's operator, and differs from its case in exactly one thing.

One thing is the target, the opset or one option, or in the model:

- one node's operator, with the attributes and the number of operands that go with it;
- one of a node's attributes, one of its operands, their order, or which of its outputs are used;
- one node more or fewer, where its readers otherwise read its first operand;
- one local function more or fewer;
- the values of one constant;
- one element type for another, one size for another, or the rank, in however many inputs and constants have it.

The declarations of outputs, of inner tensors and of a body's inputs follow from these, and do not count. Neither does
an input or a constant that only the changed node reads. Nor does the order of axes that follows from `layout`.
Nodes are paired by the name of their first output.
"""

import itertools

from onnx import TensorProto, numpy_helper


def _nodes(graph, scope=(), only_live=False):
    """Each node, also those in bodies, under its scope and the name of its first output."""
    needed, found = {getattr(port, "name", port) for port in graph.output}, {}
    for node in reversed(graph.node):
        if only_live and needed.isdisjoint(node.output):
            continue
        key = (*scope, next(filter(None, node.output)))
        group = {key: node}
        for attribute in node.attribute:
            if attribute.HasField("g"):
                group |= _nodes(attribute.g, (*key, attribute.name), only_live)
        needed.update(name for each in group.values() for name in each.input)
        found |= group
    return found


def _all_nodes(model, only_live=False):
    graphs = [((), model.graph), *(((function.name,), function) for function in model.functions)]
    return {key: node for scope, graph in graphs for key, node in _nodes(graph, scope, only_live).items()}


def _operator(node):
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def _changed_keys(a, b):
    return sorted(key for key in a.keys() | b.keys() if key not in a or key not in b or a[key] != b[key])


def _node_changes(a, b, bypass):
    def operands(node):
        return [bypass.get(name, name) for name in node.input]

    def attributes(node):
        return {each.name: each for each in node.attribute if not each.HasField("g")}

    if _operator(a) != _operator(b):
        changes, pairs = ["the operator"], zip(operands(a), operands(b), strict=False)
    else:
        changes = [f"the attribute {name}" for name in _changed_keys(attributes(a), attributes(b))]
        pairs = itertools.zip_longest(operands(a), operands(b), fillvalue="")
    replaced = [f"operand {index}" for index, (old, new) in enumerate(pairs) if old != new]
    changes += ["the order of the operands"] if replaced and sorted(operands(a)) == sorted(operands(b)) else replaced
    return changes or ["the outputs"] * (a.output != b.output)


def _tensors(model):
    """The type, shape and values of each input and constant. An input has no values."""
    found = {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        found[port.name] = kind.elem_type, [dim.dim_param or str(dim.dim_value or "?") for dim in kind.shape.dim], None
    for tensor in model.graph.initializer:
        found[tensor.name] = tensor.data_type, [*map(str, tensor.dims)], numpy_helper.to_array(tensor).ravel().tolist()
    return found


def _shape_change(old, new):
    """Without the sizes that both begin or end with, so that `[B,4]` to `[2,4]` is the same as `[3,B]` to `[3,2]`."""
    for _ in range(2):
        while old and new and old[0] == new[0]:
            old, new = old[1:], new[1:]
        old, new = old[::-1], new[::-1]
    if not old or not new:
        return f"the rank by {len(new) - len(old)}"
    return f"the sizes [{','.join(old)}] to [{','.join(new)}]"


def _tensor_changes(a, b, has_new_layout):
    changes = set()
    for name in a.keys() & b.keys():
        (old_type, old_shape, old), (new_type, new_shape, new) = a[name], b[name]
        if old_type != new_type:
            changes.add(f"the type {TensorProto.DataType.Name(old_type)} to {TensorProto.DataType.Name(new_type)}")
        if old != new:
            changes.add(f"the constant {name}")
        elif old_shape != new_shape and not (has_new_layout and sorted(old_shape) == sorted(new_shape)):
            changes.add(_shape_change(old_shape, new_shape))
    return sorted(changes)


def model_differences(a, b):
    opsets = [{entry.domain: entry.version for entry in model.opset_import} for model in (a, b)]
    changes = ["the opset" for domain in opsets[0].keys() & opsets[1].keys() if opsets[0][domain] != opsets[1][domain]]
    functions = {function.name for function in a.functions} ^ {function.name for function in b.functions}
    changes += [f"the function {name}" for name in sorted(functions)]
    old, new = ({key: node for key, node in _all_nodes(model).items() if key[0] not in functions} for model in (a, b))
    extra = {key: (old | new)[key] for key in sorted(old.keys() ^ new.keys())}
    bypass = {key[-1]: node.input[0] for key, node in extra.items() if node.input}
    changes += [f"the node {key[-1]}" for key in extra]
    follows = {name for node in extra.values() for name in node.output}
    for key in sorted(old.keys() & new.keys()):
        if found := _node_changes(old[key], new[key], bypass):
            changes += [f"{change} of {key[-1]}" for change in found]
            follows.update(old[key].output, new[key].output)
    ports = {port.name for port in a.graph.output} ^ {port.name for port in b.graph.output}
    changes += [f"the output {name}" for name in sorted(ports - follows)]
    has_new_layout = any(change.startswith("the attribute layout ") for change in changes)
    return changes + _tensor_changes(_tensors(a), _tensors(b), has_new_layout)


def complaint(rule, case, model, miss, missed_model):
    """Why `miss` is no near miss of `case`, or None. An operator counts only where an output depends on it.

    A pass, a rule for any operator, and a rule whose node only arises from another rewrite have no operator to look
    for. Their near miss must keep every operator of the case, so whatever the rule acted on is still there.
    """
    has, keeps = ({*map(_operator, _all_nodes(each, only_live=True).values())} for each in (model, missed_model))
    if own := has & {*rule.operators}:
        if not own & keeps:
            return f"it has no {' or '.join(sorted(own))}, so the rule is never asked"
    elif has - keeps:
        return f"it lacks the case's {', '.join(sorted(has - keeps))}"
    if rule.name in miss.options.get("disable", ()):
        return "it switches the rule off"
    is_folded = "freeze" in miss.options and "freeze" not in case.options
    if is_folded and "missing-operator" not in {form.name for form in rule.cures}:
        return "it freezes an input, where it could do without the form that the rule removes"
    options = [{key: repr(value) for key, value in each.options.items()} for each in (case, miss)]
    changes = ["the target"] * (case.target != miss.target) + [f"the option {key}" for key in _changed_keys(*options)]
    changes += model_differences(model, missed_model)
    if len(changes) != 1:
        return f"it must differ in one thing, and differs in {len(changes)}: {'; '.join(changes)}".removesuffix(": ")
    return None
