"""`polygraphy convert --polyfix`."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable

from polygraphy import config, util
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import ModelArgs, OnnxSaveArgs, TrtConfigArgs
from polygraphy.tools.args import util as args_util

from polyfix.extension import internals
from polyfix.extension.flag import FlagArgs, has_rtx, is_qnn, path_of
from polyfix.extension.outputs import EXIT_STATUSES, interruptible


class ConvertArgs(FlagArgs):
    """
    polyfix: fixing the model on its way to an engine or an ONNX file.
    """

    def add_parser_args_impl(self) -> None:
        super().add_parser_args_impl()
        if not config.USE_TENSORRT_RTX and has_rtx():  # Polygraphy has these two only with its environment variable
            add = self.group.add_argument
            add("--compute-capabilities", nargs="+", metavar="X.Y", help="The GPUs that TensorRT-RTX builds for")
            add("--use-gpu", action="store_true", help="Have TensorRT-RTX build for this machine's GPU")
        internals.around(internals.tool("convert"), "run_impl", self._convert)

    def _convert(self, stock: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int | None:
        return interruptible(functools.partial(self._convert_fixed, stock), args) if self.enabled else stock(args)

    def _convert_fixed(self, stock: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int | None:
        target = self.options["target"]
        self.read_input_files()
        if args.convert_to == "onnx" or (args.convert_to is None and args.output.endswith(".onnx")):
            self._leave_dynamic(args)
            self.options["fp16"] |= bool(args.fp16)  # no builder will act on it
            return self._write_onnx(target, args.output)
        if is_qnn(target):
            G_LOGGER.critical(f"--polyfix-target {target} does not fit a TensorRT engine. Write an .onnx file.")
        self.set_up_tensorrt(args)
        if not config.USE_TENSORRT_RTX and (getattr(args, "compute_capabilities", None) or getattr(args, "use_gpu", 0)):
            G_LOGGER.critical("--compute-capabilities and --use-gpu are for TensorRT-RTX: --polyfix-target trt-rtx.")
        self.feed_tensorrt(lambda script: path_of(self.fixed(script, target, marked_outputs=False)))
        return stock(args)

    def _leave_dynamic(self, args: argparse.Namespace) -> None:
        """Polygraphy reads the -1 of `--input-shapes x:[-1,3]` as 1, which only an engine is built for."""
        flags = (args.trt_min_shapes, args.trt_opt_shapes, args.trt_max_shapes)
        given = args_util.parse_meta([each for flag in flags for group in flag for each in group], includes_dtype=False)
        for name, (_, shape) in self.arg_groups[ModelArgs].input_shapes.items():
            if util.is_shape_dynamic(shape) and name not in given:
                for profile in self.arg_groups[TrtConfigArgs].profile_dicts:
                    profile.pop(name, None)

    def _write_onnx(self, target: str | None, output: str) -> int:
        """polyfix writes the file, with the weights streamed, unless a flag asks for Polygraphy's layout of them."""
        save = self.arg_groups[OnnxSaveArgs]
        direct = save.external_data_path is None
        more = {"check": "build", "strict": False, "output": output if direct else None}
        fixed = args_util.run_script(lambda script: self.fixed(script, target, marked_outputs=True, **more))
        try:
            util.makedirs(output)
        except OSError as error:
            G_LOGGER.critical(f"Cannot make the folder of the output '{output}': {error.strerror}.")
        if not direct:
            save.save_onnx(fixed(), output)
        if fixed.report.ok:
            G_LOGGER.finish(f"Wrote {output}")
            return 0
        G_LOGGER.error(f"Wrote {output}, with blockers left")
        return EXIT_STATUSES["blocked"]
