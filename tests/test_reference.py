"""Every rule is documented and tested."""

import re
import runpy
from pathlib import Path

from polyfix.authoring import RULES

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "scripts" / "rule_reference.py"))


def test_the_rule_reference_is_current():
    assert REFERENCE["PAGE"].read_text() == REFERENCE["page"](), "run scripts/rule_reference.py"


def test_every_node_rule_is_named_in_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    names = re.findall(r"^### (.+)\n\n.*\n(?:.*\n)*?- (Operators|Targets)", REFERENCE["page"](), re.MULTILINE)
    assert len(names) > 10
    assert [name for name, kind in names if kind == "Operators" and f'"{name}"' not in tests] == []


def test_the_tests_of_rules_and_passes_mirror_the_source():
    for path in (*ROOT.glob("tests/rules/**/test_*.py"), *ROOT.glob("tests/passes/**/test_*.py")):
        source = Path("polyfix", path.parent.relative_to(ROOT / "tests"), path.name.removeprefix("test_"))
        assert (ROOT / source).exists(), f"{path} is named for no source file"
        module = ".".join(source.with_suffix("").parts)
        cases = runpy.run_path(str(path)).get("CASES", ())
        assert [case.rule for case in cases if RULES[case.rule].function.__module__ != module] == [], path
