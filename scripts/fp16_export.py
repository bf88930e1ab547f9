"""Exports the encoders that scripts/fp16_compare.py measures, each as NAME.onnx with its inputs in NAME.npz.

    python scripts/fp16_export.py FOLDER

Needs torch, transformers and onnxscript, and downloads the models from Hugging Face.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

SENTENCES = [
    "The committee postponed its decision until the engineers had measured the load on the old bridge again.",
    "Where is the station?",
    "Yes.",
]
EXPORTERS = {"torchscript": {"dynamo": False, "opset_version": 14}, "dynamo": {"dynamo": True, "external_data": False}}


class Encoder(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.inner(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def text(name: str, kind: type, attention: str = "sdpa") -> tuple[torch.nn.Module, dict]:
    """Three sentences of different lengths, so two are padded."""
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return kind.from_pretrained(name, attn_implementation=attention), {
        key: tokens[key] for key in ("input_ids", "attention_mask")
    }


def sound(name: str) -> tuple[torch.nn.Module, dict]:
    """Five seconds of a buzzing tone that glides and swells, padded with silence."""
    time = np.arange(5 * 16000) / 16000
    phase = 2 * np.pi * (120 * time + 8 * np.sin(3 * time))
    wave = sum(np.sin(k * phase) / k for k in range(1, 30)) * np.sin(4 * time) ** 2 / 5
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(wave, sampling_rate=16000, return_tensors="pt")
    return transformers.WhisperModel.from_pretrained(name).encoder, {"input_features": features["input_features"]}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    models = {
        "t5-small": text("google-t5/t5-small", transformers.T5EncoderModel, "eager"),
        "whisper-tiny": sound("openai/whisper-tiny"),
        "minilm": text("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel),
    }
    for name, (model, inputs) in models.items():
        axes = {key: {0: "batch", 1: "length"} for key in inputs if key != "input_features"}
        for exporter, settings in EXPORTERS.items():
            stem = folder / f"{name}-{exporter}"
            shapes = (
                {"dynamic_shapes": (tuple(map(axes.get, inputs)),)} if settings["dynamo"] else {"dynamic_axes": axes}
            )
            torch.onnx.export(
                Encoder(model, list(inputs)).eval(),
                tuple(inputs.values()),
                f"{stem}.onnx",
                input_names=list(inputs),
                output_names=["hidden"],
                **shapes,
                **settings,
            )
            np.savez(f"{stem}.npz", **{key: tensor.numpy() for key, tensor in inputs.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
