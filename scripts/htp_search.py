"""Times the search for coarse kernels against one compile and run of the model on the HTP simulator.

    python scripts/htp_search.py MODEL.onnx DATA.npz

The model needs static shapes. It prints what the check measured, and the ratio of the two wall times.
"""

import sys
import time

import polyfix


def main(model: str, data: str) -> None:
    steps: list[tuple[float, str]] = []
    fixed = polyfix.fix(
        model, target="qnn-htp", data=data, progress=lambda text: steps.append((time.monotonic(), text))
    )
    end = time.monotonic()
    start = next(when for when, text in steps if text.startswith("Compiling"))
    search = next((when for when, text in steps if text.startswith("The error is")), end)
    print(next(check.detail for check in fixed.report.checks if check.name == "compiler"))
    one, more = search - start, end - search
    print(f"One run: {one:.1f} s. The search: {more:.1f} s, or {more / one:.1f} runs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
