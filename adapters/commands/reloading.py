"""Runs the worker as a child process, and replaces it whenever its code changes."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import click
import watchfiles

from .text import plain


def keep_running(sources: Sequence[str], options: Sequence[str]) -> None:
    """Returns after Ctrl-C or SIGTERM. A worker that fails, as on a typo, starts again at the next change."""
    command = [sys.executable, "-P", "-m", "flowpost.worker", "worker", *options, "--", *sources]
    # Cached bytecode would hide a second edit made within the same second.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    changes = watchfiles.watch(
        *set(map(_folder, sources)),
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=200,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        next(changes)  # the watch must begin before the worker reads the files
        while True:
            worker = subprocess.Popen(command, env=environment)
            try:
                while not (changed := next(changes)):
                    if worker.returncode is None and worker.poll() is not None:
                        click.echo("The worker has exited. It starts again when a file changes.", err=True)
                names = sorted({Path(path).name for _, path in changed})
                click.echo(plain(f"{', '.join(names)} changed. Restarting the worker."), err=True)
            finally:
                _stop(worker)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    try:
        worker.terminate()
        worker.wait()
    finally:
        worker.kill()


def _folder(source: str) -> Path:
    """The folder of a source's code: its outermost package, if it is in one."""
    path = Path(source)
    if not path.exists():
        top = source.partition(".")[0]
        spec = find_spec(top) if top.isidentifier() else None
        path = Path(spec.origin) if spec and spec.origin and spec.has_location else Path.cwd()
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    while (folder / "__init__.py").exists() and (folder.parent / "__init__.py").exists():
        folder = folder.parent
    return folder
