"""The manual's commands and Python examples are run as written, each page in a folder of its own."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT, cli
from tools import node_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^ *```")


def blocks(page):
    for indent, language, body in BLOCK.findall(page.read_text()):
        yield language, re.sub(rf"(?m)^{indent}", "", body)


def commands(body):
    for line in body.replace("\\\n", " ").splitlines():
        if line.startswith(("flowdet ", ".venv/bin/flowdet ")):
            yield line.partition("flowdet ")[2]


def follow(page, folder, adapt=lambda command: (command, 0)):
    ran = 0
    for language, body in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", body):
            (folder / named[1]).write_text(body)
        elif language == "python" and "flowdet" in body:
            subprocess.run([sys.executable, "-c", body], cwd=folder, check=True)
            ran += 1
        for command in commands(body) if language == "sh" else ():
            command, status = adapt(command)
            cli(*shlex.split(command, comments=True), cwd=folder, status=status)
            ran += 1
    return ran


SELF_CONTAINED = ["tutorial.md", "graph-file.md", "python.md", "reliability.md"]


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_pages_that_need_no_data_run_as_written(tmp_path, name):
    assert follow(ROOT / "docs" / name, tmp_path) > 0


def test_the_node_reference_is_current():
    assert node_reference.PAGE.read_text() == node_reference.page(), "run: python -m tools.node_reference"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text()
