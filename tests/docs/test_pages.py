"""The docs' code compiles or loads, and their links lead somewhere."""

import ast
import json
import re
import tomllib

import pytest

import agentdb
from agentdb.config import load_config
from support.manual import FENCE, PAGES, ROOT, blocks


def each(*languages):
    return pytest.mark.parametrize("block", list(blocks(*languages)), ids=lambda b: b.place)


@each("python")
def test_python_compiles_and_names_what_exists(block):
    compile(block.text, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for node in ast.walk(ast.parse(block.text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("agentdb"):
            exec(ast.unparse(node), {})
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "agentdb":
            assert node.attr in agentdb.__all__


@each("toml")
def test_settings_load(block, project):
    assert tomllib.loads(block.text)
    project.write("pyproject.toml", block.text)
    assert load_config(project.path).root == project.path


@each("json")
def test_json_loads(block):
    is_a_member = block.text.startswith('"')
    assert json.loads(f"{{{block.text}}}" if is_a_member else block.text)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
