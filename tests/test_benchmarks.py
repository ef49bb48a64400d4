"""The benchmarks run, and their own checks hold. Their figures mean nothing at this size."""

import subprocess
import sys
from pathlib import Path

import pytest


def output_of(*arguments):
    words = [sys.executable, "-m", *arguments, "--server=tuned", "--repeats=1", "--scale=0.02"]
    done = subprocess.run(words, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("workload", ["calls", "fan-out"])
def test_a_comparison_prints_each_side_and_its_target(workload):
    baseline, ours = output_of("benchmarks", workload).splitlines()[2:4]
    assert baseline.split()[0] == "baseline"
    assert ours.split()[0] == "flowpost" and "target >=" in ours


def test_a_wide_case_prints_its_four_figures():
    cells = output_of("benchmarks.wide", "join").splitlines()[2].split("|")[2:-1]
    assert len(cells) == 6 and all(float(cell.replace(",", "")) > 0 for cell in cells)
