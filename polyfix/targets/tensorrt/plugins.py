"""Which nodes the loaded TensorRT plugins serve, by the parser's own way of looking them up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from polyfix.forms.dialect import STAND_IN_DOMAIN, Plugins
from polyfix.ir import graphs, schemas
from polyfix.targets.target import Target
from polyfix.targets.tensorrt.missing import MISSING
from polyfix.targets.tensorrt.shipped import IGNORED, REQUIRED, SHIPPED

# From here on, a plugin can take precedence over a local function of the same name.
_OVER_FUNCTIONS = "trt>=10.7 rtx>=1.7"
# From here on it does so only for a node with `plugin_namespace`, and then over a standard operator too.
_OVERRIDE_BY_ATTRIBUTE = "trt>=10.15 rtx>=1.7"
_HOW_TO_LOAD = "Build it with polyfix-build-plugins, and give the library with --plugins"
_NO_PLUGINS = "rtx<1.7"
# polyfix's own plugins implement IPluginV3.
_NO_V3_PLUGINS = "trt<10 rtx<1.7"
# These parsers read the attribute `tensorrt_plugin_shape_input_indices`.
_SHAPE_INPUTS = "trt>=10.1 rtx>=1.7"
_DOMAIN_AS_NAMESPACE = "trt>=10.10 rtx"


class Plugin(NamedTuple):
    name: str
    version: str = "1"
    namespace: str = ""

    def __str__(self) -> str:
        return f"'{self.name}' (version '{self.version}', namespace '{self.namespace}')"


def wanted_by(node: ir.Node) -> Plugin:
    def text(name: str, default: str) -> str:
        return str(node.attributes[name].value) if name in node.attributes else default

    return Plugin(node.op_type, text("plugin_version", "1"), text("plugin_namespace", ""))


def _shipped(target: Target) -> Iterator[Plugin]:
    for name, releases in SHIPPED.items():
        yield from (
            Plugin(name, each) for on, versions in releases.items() if target.within(on) for each in versions.split()
        )


class Registry(Plugins):
    """`loaded` has those that come with this version of TensorRT too."""

    exist = True

    def __init__(self, target: Target, loaded: Iterable[Plugin] = ()) -> None:
        self._target, self.loaded = target, frozenset((*loaded, *_shipped(target)))
        self.replace_functions = target.within(_OVER_FUNCTIONS)
        self.take_shapes = target.within(_SHAPE_INPUTS)

    def serves(self, node: ir.Node, model: ir.Model) -> bool:
        return self.match(node, model) is not None

    def why_not_loaded(self, name: str) -> str:
        if self._target.within(_NO_V3_PLUGINS):
            return "the plugin needs TensorRT 10.0 or TensorRT-RTX 1.7"
        return "" if Plugin(name) in self.loaded else f"the plugin {name} would serve. {_HOW_TO_LOAD}"

    def match(self, node: ir.Node, model: ir.Model) -> Plugin | None:
        if not self.loaded or self._target.within(_NO_PLUGINS):
            return None
        function = self._function_taken(node, model)
        if function is not None and function.domain == STAND_IN_DOMAIN and len(function) == 1:
            node, function = function[0], self._function_taken(function[0], model)
        if not self._is_looked_up(node, is_call=function is not None):
            return None
        if self._misfits(node):
            return None
        wanted = wanted_by(node)
        candidates = [wanted, *[wanted._replace(namespace=node.domain)] * self._target.within(_DOMAIN_AS_NAMESPACE)]
        return next((plugin for plugin in candidates if plugin in self.loaded), None)

    def _misfits(self, node: ir.Node) -> bool:
        """Whether TensorRT's own plugin of this name needs an attribute that the node lacks, or ignores one."""
        ignored = (key for (name, key), on in IGNORED.items() if name == node.op_type and self._target.within(on))
        lacks_one = not node.attributes.keys() >= {*REQUIRED.get(node.op_type, "").split()}
        return lacks_one or any(map(node.attributes.get_int, ignored))

    def _function_taken(self, node: ir.Node, model: ir.Model) -> ir.Function | None:
        """The parser takes the model's first function with the node's op type as its name, whatever the domain."""
        if self._target.within("trt<9"):
            return model.functions.get(node.op_identifier())
        return next((function for function in model.functions.values() if function.name == node.op_type), None)

    def _is_looked_up(self, node: ir.Node, is_call: bool = False) -> bool:
        """The parser finds its own importers by the op type alone, whatever the domain."""
        by_attribute = self._target.within(_OVERRIDE_BY_ATTRIBUTE)
        if by_attribute and "plugin_namespace" in node.attributes:
            return True
        if node.op_type == "NonZero":
            return self._target.within("rtx")
        if is_call and (by_attribute or not self.replace_functions):
            return False
        lacked_by = MISSING.get(graphs.operator(node))  # a few of ONNX Runtime's operators have an importer
        return schemas.first_opset(node.op_type) is None and (lacked_by is None or self._target.within(lacked_by))

    def other_advice(self, node: ir.Node) -> str:
        if self._target.within(_NO_PLUGINS):
            return "Export the model without this operator, or use TensorRT-RTX 1.7 with a plugin."
        is_shadowed = bool(node.domain) and node.domain != "com.microsoft.nchwc" and not self._is_looked_up(node)
        return "Give the node a type that ONNX does not have, and load a plugin of that name." * is_shadowed

    def why_not(self, node: ir.Node) -> str:
        if not self._is_looked_up(node):
            return "The parser takes it for the standard operator of that name." if node.domain else ""
        wanted = wanted_by(node)
        if self._target.within(_NO_PLUGINS):
            return f"{self._target} takes no plugins."
        if node.op_type == "NonZero" and not node.domain:
            return f"The plugin NonZero would serve. {_HOW_TO_LOAD}."
        if namesakes := sorted(plugin for plugin in self.loaded if plugin.name == wanted.name):
            return f"It asks for the plugin {wanted}, and what is loaded is {' and '.join(map(str, namesakes))}."
        return f"It asks for the plugin {wanted}, which no library given with --plugins has."
