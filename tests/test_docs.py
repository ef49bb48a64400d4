"""The manual's Python blocks run: in order, one module for each page, with top-level await.

`client` is a client of an in-memory host that has every flow the page has defined so far.
Functions named `test_*` run after their block, with a fresh `flow_host`.
"""

import ast
import inspect
import os
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest

from flowpost import Flow
from flowpost.testing import MemoryHost

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's statements, with the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, match.start(2))
        yield ast.parse(padding + textwrap.dedent(match[2]), str(page)).body


async def finished(value):
    if inspect.isawaitable(value):
        await value


async def run_page(page, module):
    names = vars(module)
    async with MemoryHost() as host:
        names["client"] = host.client
        for block in blocks(page):
            # One at a time, so that a block can use the flow that it defines.
            for statement in block:
                code = compile(ast.Module([statement], []), str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                await finished(eval(code, names))
                for value in list(names.values()):
                    if isinstance(value, type) and issubclass(value, Flow) and value is not Flow:
                        host.add(value)
            for statement in block:
                if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name.startswith("test_"):
                    await run_test(names[statement.name])


async def run_test(test):
    async with MemoryHost() as host:
        await finished(test(flow_host=host) if "flow_host" in inspect.signature(test).parameters else test())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
async def test_the_python_blocks_of_a_page_run(page, server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "OTEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "no-profiles.toml"))
    monkeypatch.chdir(tmp_path)
    module = ModuleType("page_" + re.sub(r"\W", "_", page.stem))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    await run_page(page, module)


@pytest.mark.parametrize(
    "block", ["import asyncio\nassert await asyncio.sleep(0, False)", "async def test_it(flow_host):\n    assert False"]
)
async def test_a_wrong_block_fails_its_page(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nassert client\n```\nText.\n```python\n{block}\n```\n")
    with pytest.raises(AssertionError):
        await run_page(page, ModuleType("page"))


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
