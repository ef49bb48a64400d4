"""Finds a program on PATH, or installs conda-forge's build of it in the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from .errors import StackError


def temporal_binary() -> Path:
    return _find(
        ["temporal"],
        package="temporalio-cli",
        advice="Put the Temporal CLI on PATH as `temporal`: https://docs.temporal.io/cli",
    )


def jaeger_binary() -> Path:
    return _find(
        ["jaeger-all-in-one", "jaeger"],
        package="jaeger-all-in-one",
        advice="Put Jaeger on PATH as `jaeger` or `jaeger-all-in-one`: https://www.jaegertracing.io/download",
    )


def _find(names: Sequence[str], package: str, advice: str) -> Path:
    for name in names:
        if found := shutil.which(name):
            return Path(found).absolute()
    return conda_prefix([package], advice) / "bin" / names[0]


def conda_prefix(packages: Sequence[str], advice: str) -> Path:
    """Return a directory in which `packages` are installed, installing them on first use.

    Several processes may call this at once. `advice` tells the user what to do if it fails.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "flowpost"
    prefix = cache / "+".join(packages)
    complete = prefix / ".complete"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            # An interrupted install may have left half of its files.
            shutil.rmtree(prefix, ignore_errors=True)
            # The caller's thread may already run an event loop. Unlike an executor, this pool doesn't
            # make Ctrl-C wait for the download.
            with ThreadPool(1) as thread:
                thread.apply(asyncio.run, [_install(packages, prefix, advice)])
            complete.touch()
    return prefix


async def _install(packages: Sequence[str], prefix: Path, advice: str) -> None:
    wanted = packages[0]
    try:
        import rattler
        from rattler.exceptions import SolverError
    except ImportError:
        raise StackError(f"Fetching {wanted} needs flowpost's `dev` extra. Or: {advice}") from None

    print(f"Installing {wanted} from conda-forge into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except SolverError:
        raise StackError(f"conda-forge has no build of {wanted} for this platform. {advice}") from None
    except Exception as error:  # rattler's errors share no base class
        raise StackError(f"Couldn't install {wanted} from conda-forge ({error}). {advice}") from error
