"""Every rule is documented and tested."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "scripts" / "rule_reference.py"))


def test_the_rule_reference_is_current():
    assert REFERENCE["PAGE"].read_text() == REFERENCE["page"](), "run scripts/rule_reference.py"


def test_every_node_rule_is_named_in_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    names = re.findall(r"^### (.+)\n\n.*\n(?:.*\n)*?- (Operators|Targets)", REFERENCE["page"](), re.MULTILINE)
    assert len(names) > 10
    assert [name for name, kind in names if kind == "Operators" and f'"{name}"' not in tests] == []
