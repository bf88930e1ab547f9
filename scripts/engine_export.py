"""Exports the float models that scripts/engine_figures.py quantizes or converts, each as NAME.onnx.

    python scripts/engine_export.py FOLDER [NAME...]

Needs torch, timm and transformers, and downloads the weights from Hugging Face.
"""

import sys
from pathlib import Path

import timm
import torch
import transformers


class Wrapped(torch.nn.Module):
    def __init__(self, inner: torch.nn.Module, finish) -> None:
        super().__init__()
        self.inner, self.finish = inner, finish

    def forward(self, *inputs: torch.Tensor):
        return self.finish(self.inner(*inputs))


def classifier(name: str):
    return timm.create_model(name, pretrained=True), {"x": torch.zeros(1, 3, 224, 224)}, ["logits"]


def detr():
    """With the usual ending: the best 100 pairs of a query and a class, and their boxes."""

    def best(found):
        scores, at = found.logits.softmax(-1)[..., :-1].flatten(1).topk(100)
        classes = found.logits.shape[-1] - 1
        return scores, at % classes, found.pred_boxes.gather(1, (at // classes)[..., None].expand(-1, -1, 4))

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager")
    return Wrapped(model, best), {"x": torch.zeros(1, 3, 320, 320)}, ["scores", "labels", "boxes"]


def minilm():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    inputs = {name: torch.ones(1, 64, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    return Wrapped(model, lambda found: found[0]), inputs, ["hidden"]


def whisper():
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Wrapped(model, lambda found: found[0]), {"input_features": torch.zeros(1, 80, 3000)}, ["hidden"]


MODELS = {
    "resnet18": lambda: classifier("resnet18.a1_in1k"),
    "mobilenetv2": lambda: classifier("mobilenetv2_100.ra_in1k"),
    "minilm": minilm,
    "detr": detr,
    "whisper-tiny": whisper,
}

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        model, inputs, outputs = MODELS[name]()
        opset = 14 if name == "whisper-tiny" else 17  # its norms are then written out, and it needs the search
        ports = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(
            model.eval(), tuple(inputs.values()), folder / f"{name}.onnx", dynamo=False, opset_version=opset, **ports
        )
