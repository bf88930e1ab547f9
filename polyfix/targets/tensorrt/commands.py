"""The commands that build a fixed model, for Polygraphy and for trtexec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from polyfix import shell
from polyfix.authoring import Workspace
from polyfix.ir import profile
from polyfix.ir.profile import Profile
from polyfix.targets.commands import file_argument, model_arguments
from polyfix.targets.target import Target
from polyfix.targets.tensorrt.libraries import libraries
from polyfix.targets.tensorrt.precisions import precisions

_ENDS = ("min", "opt", "max")


def convert(target: Target, work: Workspace, output: Path, *, strongly_typed: bool) -> str:
    words = ["polygraphy", "convert", *model_arguments(output), "-o", _engine(output)]
    words += _typing(target, work, ["--strongly-typed"] * strongly_typed, ["--precision-constraints", "obey"])
    for each in _dynamic(work):
        for index, end in enumerate(_ENDS):
            words += [f"--trt-{end}-shapes", *(f"{name}:[{_sizes(three[index], ',')}]" for name, three in each.items())]
    words += ["--plugins", *libraries(work.options)] * bool(work.options.plugins)
    if target.within("rtx") and shell.IS_WINDOWS:  # whose shells set a variable each in its own way
        return shell.join([*words, "--polyfix", "--polyfix-target", "trt-rtx", "--polyfix-no-verify"])
    return "POLYGRAPHY_USE_TENSORRT_RTX=1 " * target.within("rtx") + shell.join(words)


def trtexec(target: Target, work: Workspace, output: Path, *, strongly_typed: bool) -> str:
    """Empty where trtexec has no way to say the profiles. TensorRT-RTX calls its trtexec `tensorrt_rtx`."""
    profiles = _dynamic(work)
    if (len(profiles) > 1 and target.within("trt<9")) or any({",", "'"} & set(n) for each in profiles for n in each):
        return ""
    words = ["tensorrt_rtx" if target.within("rtx") else "trtexec"]
    words += [f"--onnx={output}", f"--saveEngine={_engine(output)}"]
    words += _typing(target, work, ["--stronglyTyped"] * strongly_typed, ["--precisionConstraints=obey"])
    for number, each in enumerate(profiles):
        words += [*[f"--profile={number}"] * (len(profiles) > 1), *_trtexec_shapes(each)]
    flag = "plugins" if target.within("trt<8.6") else "staticPlugins"
    return shell.join([*words, *(f"--{flag}={path}" for path in libraries(work.options))])


def _engine(output: Path) -> str:
    return file_argument(output.with_name(f"{output.name.removesuffix('.onnx')}.engine"))


def _typing(target: Target, work: Workspace, strong: list[str], obey: list[str]) -> list[str]:
    """TensorRT 8 has no strong typing, so its builder must be allowed each type. From 11 on there is no other."""
    if target.within("trt<9"):
        flags = [f"--{flag.lower()}" for flag in precisions(work.model)]
        return flags + obey * ("--fp16" in flags)
    return strong * target.within("trt<11")


def _dynamic(work: Workspace) -> list[Profile]:
    """The profiles without the static inputs, since trtexec refuses shapes for a static model."""
    inputs = {value.name: value for value in work.model.graph.inputs}
    profiles = (
        {name: three for name, three in each.items() if name in inputs and profile.varies(inputs[name], three)}
        for each in work.profiles
    )
    return [*filter(None, profiles)]


def _trtexec_shapes(each: Profile) -> Iterator[str]:
    for index, end in enumerate(_ENDS):
        shapes = (f"{name}:{_sizes(three[index], 'x') or 'scalar'}" for name, three in each.items())
        yield f"--{end}Shapes={','.join(shapes)}"


def _sizes(shape: Sequence[int], separator: str) -> str:
    return separator.join(map(str, shape))
