"""Exports a BERT-like text encoder, fixes it for the QNN HTP, and compares it with PyTorch on a padded sentence.

    python examples/encoder_on_qnn.py BAAI/bge-small-zh-v1.5 --text "今天天气很好" --no-bool -o bge.onnx

It needs polyfix's `qnn` extra, torch, transformers and onnxscript. The exit status is 0 if no blocker is left and the
embedding from the HTP has a cosine of at least 0.9999 to PyTorch's.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import polyfix
from polyfix.extension.backend import QnnRunner

LEAST_COSINE = 0.9999


class Encoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("-o", "--output", type=Path, default=Path("encoder.onnx"))
    parser.add_argument("--text", default="A padded sentence tests the attention mask.")
    parser.add_argument("--length", type=int, default=32, help="tokens after padding; the HTP needs a fixed number")
    parser.add_argument("--no-bool", action="store_true", help="leave no boolean tensor, for older QNN SDKs")
    args = parser.parse_args()

    try:
        tokenizer, model = AutoTokenizer.from_pretrained(args.model), AutoModel.from_pretrained(args.model)
    except OSError as error:
        sys.exit(f"Cannot load '{args.model}': {error}")
    tokens = tokenizer(args.text, padding="max_length", truncation=True, max_length=args.length, return_tensors="pt")
    encoder, inputs = Encoder(model.float(), list(tokens)).eval(), tuple(tokens.values())
    feed = {name: tensor.numpy() for name, tensor in tokens.items()}
    with torch.no_grad():
        expected = encoder(*inputs).numpy()

    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "exported.onnx")
        torch.onnx.export(encoder, inputs, exported, input_names=list(tokens), output_names=["hidden"], verbose=False)
        try:
            result = polyfix.fix(exported, output=args.output, target="qnn-htp", no_bool=args.no_bool, data=[feed])
        except polyfix.PolyfixError as error:
            sys.exit(str(error))
    print(f"Wrote {args.output} with", ", ".join(result.report.rules) or "no fix")
    print(result.report.checks[-1].detail)
    for blocker in result.report.blockers:
        print(f"Blocker at '{blocker.node}': {blocker.cause} {blocker.detail}")
    if not result.report.ok:
        return 3

    with QnnRunner(str(args.output)) as runner:
        actual = np.asarray(runner.infer(feed)["hidden"])
    is_text = feed["attention_mask"].astype(bool)
    want, got = expected[is_text].astype(np.float64), actual[is_text].astype(np.float64)
    first, mean = cosine(want[0], got[0]), cosine(want.mean(axis=0), got.mean(axis=0))
    print(f"{len(want)} of {args.length} tokens are text. Cosine: {first:.6f} for [CLS], {mean:.6f} for the mean.")
    return 0 if first >= LEAST_COSINE and mean >= LEAST_COSINE else 1


if __name__ == "__main__":
    sys.exit(main())
