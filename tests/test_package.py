"""A wheel, built from a clean copy and installed with no extras in a new environment outside the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from commandline import Terminal, copy_clone

USERS_FLOW = """
from flowpost import Channel, Decision, Flow, graceful_complete, rpc, step

class Basket(Flow[int, int]):
    prices = Channel(int)

    @step(start=True, wait_for=prices.for_n(3))
    def total(self, postage: int) -> Decision:
        return graceful_complete(postage + sum(self.prices.results))

    @rpc
    def add(self, price: int) -> str:
        return self.prices.publish(price)
"""
USERS_SCRIPT = """
from typing import assert_type

import flowpost
from basket import Basket

basket = flowpost.connect_blocking(task_queue="baskets").flow(Basket, "basket-1")
assert_type(basket.call(Basket.add, 300), str)
print(assert_type(basket.result(), int))

def mistakes() -> None:
    basket.publish(Basket.prices, "free")  # type: ignore
    basket.call(Basket.add, "free")  # type: ignore
    basket.start("free")  # type: ignore

def reads() -> None:
    assert_type(basket.pending_messages(Basket.prices)[0].value, int)
    with basket.watch() as notifications:
        assert_type(next(notifications), flowpost.Notification)
"""

# One test, so that a parallel run builds and installs once.
pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(directory):
    """Gives the wheel, and the files that it was built from."""
    files = copy_clone(directory)
    run(sys.executable, "-m", "build", str(directory), cwd=directory.parent)  # by way of the sdist
    [wheel] = directory.glob("dist/*.whl")
    return wheel, files


def check_contents(wheel, files):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in shipped} == {"flowpost"}
    unshipped = ("tests/", "examples/", "benchmarks/", "docs/")
    code = [name for name in files if name.endswith((".py", ".pyi")) and not name.startswith(unshipped)]
    assert shipped == {"flowpost/" + name.replace("dev-server/", "dev/") for name in [*code, "py.typed"]}


def test_a_core_install_is_typed_lean_and_runs_a_users_flow(server, tmp_path):
    wheel, files = build_wheel(tmp_path / "source-tree")
    check_contents(wheel, files)

    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python = str(tmp_path / "venv/bin/python")
    run(python, "-m", "pip", "install", "--no-compile", str(wheel), cwd=tmp_path)
    shutil.rmtree(tmp_path / "source-tree")
    installed = {each["name"] for each in json.loads(run(python, "-m", "pip", "list", "--format=json", cwd=tmp_path))}
    assert "temporalio" in installed
    assert not installed & {"rich", "watchfiles", "py-rattler", "pytest", "pytest-asyncio", "mypy", "selenium"}

    home = tmp_path / "home"
    home.mkdir()
    (home / "basket.py").write_text(USERS_FLOW)
    (home / "script.py").write_text(USERS_SCRIPT)
    with Terminal(server, home, [str(tmp_path / "venv/bin/flowpost")]) as terminal:
        terminal.env.pop("PYTHONPATH", None)
        terminal.start("worker", "basket.py", "--task-queue", "baskets", ready="Hosting")
        terminal.shell("temporal workflow start -t baskets --type Basket -w basket-1 --input 4000")
        terminal.flowpost("publish", "basket-1", "prices", input=b"1\n20\n")
        assert terminal.json("inspect", "basket-1")["type"] == "Basket"
        assert terminal.run([python, "script.py"]).stdout == "4321\n"
        assert "flowchart" in terminal.flowpost("describe", "basket.py")
        assert "flowpost[cli]" in terminal.error("inspect", "basket-1")
        assert "flowpost[cli]" in terminal.error("worker", "basket.py", "--reload")
    run(sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "script.py", cwd=home)
