"""Runs the commands in the manual's `console` blocks, and compares what they print with the page.

A line that starts with `$ ` is a command, and goes on past a backslash. The commands of a page run one after another,
in a folder that has the models of examples/make_models.py. Running this file rewrites the blocks that are out of date.
"""

import re
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
from command import shell

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FOR_MAINTAINERS = ("internals.md", "writing-rules.md")  # they need no opening command

BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
# What depends on the machine: the last digits of a long number, and all but the power of ten of a rounding error.
VARYING = {r"\b\d(\.\d+)?(?=e-\d\d)": "N", r"\b(?=[\d.]{7})\d+\.\d+": lambda number: f"{float(number[0]):.3g}"}
# Lines that a slow machine adds, or an environment without a package that Polygraphy would like.
INCIDENTAL = re.compile(r"^(\[W\] 'colored' module is not installed.*|.*: still running \(\d+ s\))\n", re.MULTILINE)


def steady(block):
    for pattern, replacement in VARYING.items():
        block = re.sub(pattern, replacement, block)
    return block


def as_printed(block, folder):
    """The block with what its commands print today."""
    printed = ""
    for command in COMMAND.finditer(block):
        lines = INCIDENTAL.sub("", shell(command[1], folder).stdout).splitlines()
        printed += command[0] + "".join(f"{line.rstrip()}\n" for line in lines)
    return printed


def prepare(folder):
    for name in ("examples", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        runpy.run_path("examples/make_models.py")


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in FOR_MAINTAINERS], ids=lambda p: p.name)
def test_a_page_opens_with_a_command_and_what_it_prints(page):
    opening = re.split(r"^(?:## |\|)", page.read_text(), maxsplit=1, flags=re.MULTILINE)[0]
    blocks = BLOCK.findall(opening)
    assert blocks, "put a ```console block ahead of the first heading or table"
    assert blocks[0].startswith("$ ") and COMMAND.sub("", blocks[0]).strip()


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name)
def test_a_page_shows_what_its_commands_print(page, tmp_path):
    prepare(tmp_path)
    advice = (
        f"If the new output is right, put it in the page with: python tests/test_manual.py {page.relative_to(ROOT)}"
    )
    for block in BLOCK.findall(page.read_text()):
        assert steady(block) == steady(as_printed(block, tmp_path)), advice


def rewrite(page):
    def current(found):
        printed = as_printed(found[0], folder)
        return found[0] if steady(printed) == steady(found[0]) else printed

    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name))
        new = BLOCK.sub(current, old := page.read_text())
    if new != old:
        page.write_text(new)
        print(f"Rewrote {page}")


if __name__ == "__main__":
    for each in [*map(Path, sys.argv[1:])] or PAGES:
        if each.name == "rules.md":  # it is generated
            rewrite(ROOT / "scripts" / "rule_reference_introduction.md")
            runpy.run_path(str(ROOT / "scripts" / "rule_reference.py"), run_name="__main__")
        else:
            rewrite(each)
