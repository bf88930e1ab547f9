"""Writes the small models that the manual's commands use into the current folder, from the .onnxtxt files here."""

from pathlib import Path

import onnx

for text in Path(__file__).parent.glob("*.onnxtxt"):
    onnx.save(onnx.parser.parse_model(text.read_text()), f"{text.stem}.onnx")
