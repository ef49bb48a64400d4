"""What the commands share: one-line errors, the connection options and the optional packages."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .text import plain

if TYPE_CHECKING:
    from temporalio.client import Client as TemporalClient

    from ...runtime.references import FlowReference

T = TypeVar("T")
_CONVERTER = "FLOWPOST_DATA_CONVERTER"
_FILE = click.Path(exists=True, dir_okay=False)

json_option = click.option("--json", "for_scripts", is_flag=True, help="Print JSON, for scripts.")
sources_argument = click.argument("sources", nargs=-1, required=True, metavar="FILE_OR_MODULE...")


class Setting(click.Option):
    """An option that sets an environment variable.

    Temporal's own loader then ranks it above the profile, and a reloaded worker inherits it.
    """

    def __init__(self, flag: str, variable: str, help: str, **options: Any) -> None:
        def export(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
            if value is not None:
                os.environ[variable] = str(value).lower() if isinstance(value, bool) else value

        super().__init__([flag], help=help, default=None, expose_value=False, callback=export, **options)


class Connected(click.Command):
    """A command that reaches Temporal, with the Temporal CLI's connection options."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += [
            Setting("--address", "TEMPORAL_ADDRESS", "Temporal's HOST:PORT.  [default: localhost:7233]"),
            Setting("--namespace", "TEMPORAL_NAMESPACE", "Temporal's namespace.  [default: default]"),
            Setting("--profile", "TEMPORAL_PROFILE", "A profile of the Temporal CLI."),
            Setting("--config-file", "TEMPORAL_CONFIG_FILE", "The TOML file that holds the profiles.", type=_FILE),
            Setting("--api-key", "TEMPORAL_API_KEY", "An API key. It turns TLS on."),
            Setting("--tls/--no-tls", "TEMPORAL_TLS", "Use TLS, or don't."),
            Setting("--tls-cert-path", "TEMPORAL_TLS_CLIENT_CERT_PATH", "The client's certificate.", type=_FILE),
            Setting("--tls-key-path", "TEMPORAL_TLS_CLIENT_KEY_PATH", "The client's private key.", type=_FILE),
            Setting("--tls-ca-path", "TEMPORAL_TLS_SERVER_CA_CERT_PATH", "The server's CA certificate.", type=_FILE),
            Setting("--tls-server-name", "TEMPORAL_TLS_SERVER_NAME", "The name in the server's certificate."),
            Setting("--data-converter", _CONVERTER, "Your DataConverter, for a codec.", metavar="MODULE:NAME"),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        with one_line_errors():
            return super().invoke(ctx)


@contextmanager
def one_line_errors() -> Iterator[None]:
    from ...model.errors import FlowpostError

    try:
        yield
    except FlowpostError as error:
        raise click.ClickException(plain(str(error).replace("\n", " "))) from None


def require(package: str, purpose: str, otherwise: str = "") -> None:
    if find_spec(package) is None:
        raise click.ClickException(f"{purpose} needs {package}: pip install 'flowpost[cli]'{otherwise}")


async def connect() -> TemporalClient:
    from ..client import connect_temporal

    options = {"data_converter": _converter(os.environ[_CONVERTER])} if os.environ.get(_CONVERTER) else {}
    return await connect_temporal(None, **options)


def with_flow(id: str, work: Callable[[FlowReference], Awaitable[T]]) -> T:
    """Connects, and runs `work` on the flow with this id."""
    import asyncio

    from ..client import Client

    async def run() -> T:
        return await work(Client(await connect()).reference(id))

    return asyncio.run(run())


def _converter(location: str) -> object:
    from temporalio.converter import DataConverter

    from ...model.errors import UsageError
    from ..sources import load

    source, _, name = location.rpartition(":")
    found = [getattr(module, name, None) for module in load([source])] if source else []
    if len(found) != 1 or not isinstance(found[0], DataConverter):
        raise UsageError(f"--data-converter takes the MODULE:NAME of a DataConverter, and {location!r} isn't one")
    return found[0]
