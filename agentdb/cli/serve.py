"""`agentdb serve`."""

from contextlib import ExitStack, closing, suppress

import click

from agentdb.cli.options import chosen_db, db_option
from agentdb.core.errors import AgentdbError, BadInput, how_to_install
from agentdb.core.limits import limit_of
from agentdb.core.text import count
from agentdb.core.wording import command
from agentdb.render.output import remark
from agentdb.server import access
from agentdb.server.collector import Collector, Waits
from agentdb.store.store import Store


@click.command()
@click.option("--host", default="127.0.0.1", metavar="127.0.0.1", help="The address to listen on.")
@click.option(
    "--port",
    default=4318,
    type=click.IntRange(0, 65535),
    metavar="4318",
    help="The port; 0 picks a free one.",
)
@click.option(
    "--token-file",
    metavar="PATH",
    help=f"Holds the token that senders must show. Default: {access.TOKEN_VARIABLE}.",
)
@click.option(
    "--max-body",
    default=20,
    type=click.IntRange(1, 256),
    metavar="20",
    help="The largest request in MiB, before and after decompression.",
)
@click.option(
    "--settle", default="6s", metavar="6s", help="Store a whole trace once it is quiet this long."
)
@click.option(
    "--patience",
    default="10m",
    metavar="10m",
    help="The same, for a trace that lacks its root or another parent.",
)
@click.option("--flush", is_flag=True, help="Do not listen: store all that is waiting, and exit.")
@db_option
def serve(
    host: str,
    port: int,
    token_file: str | None,
    max_body: int,
    settle: str,
    patience: str,
    flush: bool,
) -> None:
    """Receive OpenTelemetry traces over OTLP/HTTP, and store each as a run.

    Point an exporter at it with OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318. Any address but
    loopback needs a token. It needs the `serve` extra.

    \b
    Examples:
      agentdb serve
      agentdb serve --host 0.0.0.0 --token-file token.txt
    """
    waits = Waits(limit_of("time", settle), limit_of("time", patience))
    if waits.patience < waits.settle:
        raise BadInput(f"--patience ({patience}) cannot be shorter than --settle ({settle}).")
    if flush:
        with Store(chosen_db()) as store, closing(Collector(store, waits, _say)) as collector:
            if not len(collector.inbox):
                remark("No spans are waiting.")
            collector.finish(with_gaps=True)
        return
    access.check_address(host, token := access.read_token(token_file))
    try:
        from agentdb.server.app import Receiver
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in ("aiohttp", "google", "opentelemetry"):
            raise
        raise AgentdbError(
            "The receiver needs aiohttp and OpenTelemetry's protobuf messages, which are an extra.",
            how_to_install("serve"),
        ) from None
    with ExitStack() as stack:
        listener = stack.enter_context(access.listen(host, port, token))
        store = stack.enter_context(Store(chosen_db(), create=True))
        collector = stack.enter_context(closing(Collector(store, waits, _say, token)))
        Receiver(collector, token, max_body << 20, _say).run(listener)
        collector.finish(with_gaps=False)
        if waiting := len(collector.inbox):
            _say(
                f"Left {count(waiting, 'span')} of unfinished traces for the next start. "
                f"`{command('serve', '--flush')}` stores them as they are."
            )


def _say(text: str) -> None:
    with suppress(OSError):  # a log that is closed or full is no reason to stop receiving
        remark(text)
