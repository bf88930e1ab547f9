"""The direction of imports, and that their order changes nothing."""

import ast
import graphlib
import itertools
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import polyfix
from polyfix.authoring import RULES
from polyfix.rewrite import schedule, selection

ROOT = Path(__file__).parents[1]
# A module may import from its own part, and from those after it.
LAYERS = """
    extension api diagnosis stages job build_plugins targets verify compare rewrite passes rules authoring forms report
    files facts ir options process progress spill errors shell words
""".split()  # noqa: SIM905


def imports():
    """For each module, those of polyfix that it imports anywhere, also in a function or only for types."""
    files = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "polyfix").rglob("*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items() if name != "polyfix.__init__"}
    found = {name: set() for name in files}
    for name, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name].update(each if each in files else node.module for each in inner)
            elif isinstance(node, ast.Import):
                found[name].update(alias.name for alias in node.names)
    return {name: imported & files.keys() for name, imported in found.items()}


def test_imports_run_one_way():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    assert [(a, b) for a, imported in imports().items() for b in imported if layer(b) < layer(a)] == []


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) > 200


def test_nothing_outside_a_vendors_folder_imports_it():
    """But for the runners that Polygraphy gets, which are of one vendor each."""
    for vendor in (f"polyfix.targets.{path.parent.name}" for path in ROOT.glob("polyfix/targets/*/target.py")):
        users = [name for name, imported in imports().items() if any(each.startswith(vendor) for each in imported)]
        assert [name for name in users if not name.startswith((vendor, "polyfix.extension.backend"))] == []


def test_the_schedule_has_every_pass_and_only_real_names():
    passes = {name for key, names in vars(schedule).items() if key.endswith("_PASSES") for name in names}
    assert passes == {name for name, rule in RULES.items() if not rule.operators}
    listed = [name for name in (*schedule.NODE_RULES, *itertools.chain(*schedule.LAST_RESORTS)) if name[0] != "<"]
    assert len(set(listed)) == len(listed)
    assert all(RULES[name].operators for name in listed)


def test_no_two_rules_compete_by_the_accident_of_their_names():
    listed = {*schedule.NODE_RULES, *itertools.chain(*schedule.LAST_RESORTS)}
    rest = [rule for rule in selection.rules_in_order() if rule.is_stock and rule.name not in listed]
    pairs = itertools.combinations(rest, 2)
    assert [(a.name, b.name) for a, b in pairs if {*a.operators} & {*b.operators} and {*a.cures} & {*b.cures}] == []


FIX_ALL_CASES = """
import hashlib, importlib, pathlib, random, runpy, sys
modules = [".".join(p.with_suffix("").parts) for p in sorted(pathlib.Path("polyfix").rglob("[a-z]*.py"))]
modules = [name for name in modules if name.split(".")[1] in ("facts", "forms", "passes", "rules", "targets")]
random.Random(sys.argv[1]).shuffle(modules)
for name in modules:
    importlib.import_module(name)
sys.path[:0] = ["tests"]
import harness
for path in sorted(pathlib.Path("tests").glob("*/**/test_*.py")):
    for case in runpy.run_path(str(path))["CASES"] if "rule_tests(CASES)" in path.read_text() else ():
        result = harness.rewrite(harness.parse(case.text, case.opset), case.target, **case.options)
        print(case.rule, hashlib.sha256(result.model.SerializeToString()).hexdigest())
"""


def test_shuffled_imports_give_the_same_bytes():
    commands = ([sys.executable, "-c", FIX_ALL_CASES, seed] for seed in "ab")
    first, second = (subprocess.run(c, cwd=ROOT, capture_output=True, text=True, check=True).stdout for c in commands)
    assert first.count("\n") > 250
    assert first.splitlines() == second.splitlines()


@pytest.mark.parametrize("on", ["", "tensorrt", "trt8.6", "trt>10", "trt<10, rtx", None])
def test_a_bad_span_of_versions_is_refused_at_once(on):
    with pytest.raises(ValueError, match="trt"):
        polyfix.limit("Relu", on=on)
    with pytest.raises(ValueError, match="trt"):
        polyfix.limit({"Relu": on})


def test_a_new_target_is_one_folder(tmp_path):
    """The folder is the one that the manual shows."""
    (source,) = re.findall(
        r"```python\n(from .*?TARGETS = .*?)```", (ROOT / "docs/internals.md").read_text(), re.DOTALL
    )
    (folder := tmp_path / "acme").mkdir()
    (folder / "__init__.py").touch()
    (folder / "target.py").write_text(source)
    program = f"""if True:
        import onnx, polyfix.targets
        polyfix.targets.__path__.append({str(tmp_path)!r})
        model = onnx.parser.parse_model('''<ir_version: 9, opset_import: ["": 19]> m (float[B,4] x) => (float[B,6] y)
            <int64[4] pads = {{0,1,0,1}}> {{ m = Mish(x) y = Pad<mode="wrap">(m, pads) }}''')
        for name in ("acme", "acme1.0"):
            report = polyfix.fix(model, target=name).report
            print(report.target, report.ok, "decompose-mish" in report.rules, "wrap-pad-by-gather" in report.rules)
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["Acme NPU 2.0 True True False", "Acme NPU 1.0 True True True"], done.stderr


def test_own_rules_go_by_their_order():
    stock = dict(RULES)
    try:
        for name, order in {"late": 1, "plain": 0, "early": -1}.items():
            polyfix.rule("Mish", order=order)(types.FunctionType((lambda op: None).__code__, {"__name__": "own"}, name))
        names = [rule.name for rule in selection.rules_in_order()]
    finally:
        RULES.clear()
        RULES.update(stock)
    wanted = ["fold-constants", "early", "plain", "decompose-mish", "late", "expand-function"]
    assert [name for name in names if name in wanted] == wanted
