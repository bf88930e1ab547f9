"""The HTML report and the pictures in it, in Chromium where that is installed."""

import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from html.parser import HTMLParser

import onnx
import pytest
from command import FAST, saved
from harness import parse

import polyfix
from polyfix.report import drawing

QUICK = {"target": "trt8.6", "check": "none"}
MARKUP = '</code></svg><img src="x"><b id="mine">{{ 7 * 7 }}&amp;'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def titles(sketch):
    return [box.title for box in sketch.boxes if box.kind == "node"]


def pictures(text, tmp_path, **options):
    report = polyfix.fix(parse(text), report=tmp_path / "r.html", **QUICK | options).report
    return {(report.fixes[index].rule, report.fixes[index].node): each for index, each in report.pictures.items()}


def with_marked_up_names():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "acme": 1]>
    main (float[B,4] x) => (float[B,4] y) { a = Mish(x) y = acme.Odd(a) }""")
    for node in model.graph.node:
        node.name = f"{MARKUP}{node.op_type}"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<img src=x>"
    model.graph.output[0].name = model.graph.node[1].output[0] = model.producer_name = MARKUP
    return model


def test_a_picture_has_the_nodes_and_shapes(tmp_path):
    picture = pictures("(float[B,4] x) => (float[B,4] y) { y = Mish(x) }", tmp_path)["decompose-mish", "y"]
    assert (titles(picture.before), titles(picture.after)) == (["Mish"], ["Softplus", "Tanh", "Mul"])
    assert all("float[B,4]" in box.lines[-1] for box in picture.after.boxes)
    assert sorted(picture.after.arrows) == [(0, 1), (1, 2), (2, 4), (3, 0), (3, 2)]
    boxes = drawing.draw(picture.after).boxes
    assert all(boxes[source].y + boxes[source].height < boxes[target].y for source, target in picture.after.arrows)


def test_whole_model_rules_have_pictures_too(tmp_path):
    text = "(float[B,4] x) => (float[B,4] y) { dead = Abs(x) y = Relu(x) }"
    found = pictures(text, tmp_path, input_shapes={"x": [2, 4]}, verify=False)
    dead, resized = found["remove-dead-nodes", "dead"], found["override-input-shapes", "x"]
    assert (titles(dead.before), titles(dead.after)) == (["Abs"], [])
    assert [sketch.boxes[0].lines for sketch in (resized.before, resized.after)] == [("float[B,4]",), ("float[2,4]",)]


def test_a_frozen_input_is_pictured_as_a_constant(tmp_path):
    found = pictures("(float[4] x, float k) => (float[4] y) { y = Mul(x, k) }", tmp_path, freeze={"k": 2}, verify=False)
    picture = found["freeze-input", "k"]
    assert [sketch.boxes[0].title for sketch in (picture.before, picture.after)] == ["tensor", "constant"]


def test_a_changed_declaration_or_opset_is_pictured(tmp_path):
    found = pictures("(float[B,4] x) => (float[1,4] y) { y = Neg(x) }", tmp_path, verify=False)
    shown = {rule: (each.before.boxes[0].lines, each.after.boxes[0].lines) for (rule, _), each in found.items()}
    assert shown["correct-declared-shapes"] == (("float[1,4]",), ("float[?,4]",))
    assert [lines[1] for lines in shown["lower-opset"]] == ["opset 18", "opset 17"]


def test_many_unlike_fixes_are_folded(tmp_path):
    steps = " ".join(f"a{i} = Mish(t{i}) t{i + 1} = Pad(a{i}, p)" for i in range(20))
    pictures(f"(float[4] t0) => (float[24] t20) <int64[2] p = {{0, 1}}> {{ {steps} }}", tmp_path, verify=False)
    text = (tmp_path / "r.html").read_text()
    assert "<b>12 more</b>" in text
    assert text.count("<details") == text.count("</details>")


def test_pictures_change_nothing_and_are_made_for_a_page_only(tmp_path):
    model = parse("(float[B,4] x) => (float[B,4] y) { s = Shape(x) a = Mish(x) b = Mish(a) y = Reshape(b, s) }")
    plain = polyfix.fix(model, report=tmp_path / "r.json", verify=False, **QUICK)
    pictured = polyfix.fix(model, report=tmp_path / "r.html", verify=False, **QUICK)
    assert (plain.model, plain.report.fixes, plain.report.pictures) == (pictured.model, pictured.report.fixes, {})


@pytest.mark.parametrize("run", [polyfix.fix, polyfix.diagnose])
def test_names_stay_text_and_nothing_is_loaded(run, tmp_path):
    run(with_marked_up_names(), report=tmp_path / "r.html", verify=False, **QUICK)
    page = Page((tmp_path / "r.html").read_text())
    assert f"{MARKUP}Mish" in page.text
    assert f"{MARKUP}Odd" in page.text
    assert not {"img", "script", "link"} & set(page.tags)
    assert not [pair for pair in page.attributes if pair[0] in ("src", "href") or pair == ("id", "mine")]


@pytest.mark.skipif(shutil.which("chromium") is None, reason="chromium is not on PATH")
def test_a_thousand_fixes_are_a_short_page_in_chromium(tmp_path):
    steps = " ".join(f"t{i + 1} = Mish(t{i})" for i in range(1000))
    model = parse(f"(float[B,4] t0) => (float[B,4] t1000) {{ {steps} }}")
    model.graph.node[0].name = MARKUP
    polyfix.fix(model, report=tmp_path / "r.html", **QUICK)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=1200,1600" + " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'user'}", f"--screenshot={tmp_path / 'r.png'}"]
    shown = subprocess.run([*command, "--dump-dom", (tmp_path / "r.html").as_uri()], capture_output=True, timeout=120)
    page = Page(shown.stdout.decode())
    for said in ("no blocker left", "and 999 like it", "Softplus", "Error by output", "t999", MARKUP):
        assert said in page.text
    assert "img" not in page.tags
    assert page.tags.count("svg") < 10
    assert (tmp_path / "r.png").stat().st_size > 20_000


def test_netron_serves_the_fixed_model_alone_on_loopback(tmp_path):
    model, output = saved("(float[4] x) => (float[4] y) { y = Mish(x) }", tmp_path / "m.onnx"), tmp_path / "o.onnx"
    start = "import signal, sys; from polygraphy.tools import main; signal.signal(2, signal.default_int_handler)"
    command = [sys.executable, "-uc", f"{start}; sys.exit(main())", "surgeon", "polyfix-sanitize", model, "-o", output]
    settings = {"env": {**os.environ, "BROWSER": "true"}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--netron", *FAST], **settings) as process:
        try:
            url = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stdout)))[0]
            get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            assert onnx.load_from_string(get(f"{url}/data/fixed.onnx").read()) == onnx.load(output)
            with pytest.raises(urllib.error.HTTPError, match="404"):
                get(f"{url}/data/m.onnx")
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
