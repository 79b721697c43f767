"""The ``console`` command, and ``invite``, ``people`` and ``revoke``, which say who gets in."""

import contextlib
import socket
from collections.abc import Callable

import click

from keeperhub_async import JournalClient, KeeperHub
from keeperhub_async.people import People, is_loopback, parse_console_url
from keeperhub_core import ConfigurationError
from keeperhub_core._shared import counted, quote_value

from ._errors import Refusal
from ._invocation import Invocation, client_options, has_api_key, journal_options, limits_option
from ._outcomes import Exit, format_time, show_commands
from ._tasks import describe_journal

_DEFAULT_PORT = 8400
_SHUTDOWN_SECONDS = 10


def serve(
    client: JournalClient | KeeperHub,
    host: str,
    port: int,
    url: str | None,
    on_listening: Callable[[str], object],
) -> None:
    """Serve the console until a signal stops it. ``on_listening`` is given its public URL."""
    if not is_loopback(host) and not (url and parse_console_url(url).startswith("https:")):
        raise ConfigurationError(
            f"--host {quote_value(host)} lets other machines in. Put the console behind a proxy "
            "that serves HTTPS, and give that address as --url https://..."
        )
    try:
        import python_multipart  # noqa: F401 (Starlette misses it only when a form arrives.)
        import uvicorn

        from keeperhub_console import create_app
    except ImportError:
        raise ConfigurationError(
            'The console needs an extra: pip install "keeperhub-sdk[console]"'
        ) from None
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigurationError(
            f"{name}:{port} cannot be used: {error.strerror}. Choose another --port or --host."
        ) from None
    with listener, contextlib.suppress(KeyboardInterrupt):
        url = parse_console_url(url or f"http://{name}:{listener.getsockname()[1]}")
        config = uvicorn.Config(
            create_app(client, url=url),
            access_log=False,  # It would record the sign-in links.
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        on_listening(url)
        uvicorn.Server(config).run([listener])


@click.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on; 127.0.0.1 by default.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=_DEFAULT_PORT,
    help=f"The port to listen on; {_DEFAULT_PORT} by default.",
)
@click.option("--url", metavar="BASE", help="The HTTPS address that people open, behind a proxy.")
@limits_option
@client_options
@click.pass_obj
def console(invocation: Invocation, host: str, port: int, url: str | None) -> Exit:
    """Serve web pages for approving and paying.

    It never sends: it records decisions, and "keeperhub worker" pays. It starts with the journal
    alone. Planning a payout and settling an unknown need an API key, which may be read-only.
    """
    page = invocation.terminal.out
    has_key = has_api_key()

    def announce(url: str) -> None:
        page.prose(f"The console is at {url}, for the tasks {describe_journal(invocation)}.")
        if not has_key:
            page.prose("With no API key, it cannot plan a payout or settle an unknown.", "warning")
        page.prose("To let someone in:")
        invite = invocation.command("invite", "--url", url, about=["NAME"], online=False)
        show_commands(invocation, page, [invite])
        invocation.terminal.document({"url": url})

    with invocation.hub() if has_key else invocation.journal_client() as client:
        journal = client.journal if isinstance(client, KeeperHub) else client
        journal.limits = invocation.limits
        journal.worker_status()  # A journal that cannot be used is reported now.
        serve(client, host, port, url, announce)
    return Exit.SUCCEEDED


@click.command()
@click.argument("name")
@click.option(
    "--url",
    metavar="BASE",
    default=f"http://127.0.0.1:{_DEFAULT_PORT}",
    show_default=True,
    help="The console's address.",
)
@click.option(
    "--expires-after", metavar="TIME", default="24h", help="How long it works; 24h by default."
)
@journal_options
@click.pass_obj
def invite(invocation: Invocation, name: str, url: str, expires_after: str) -> Exit:
    """Print a link that signs NAME in to the console.

    It works once. Whoever opens it decides as NAME, so send it to that person alone. It needs no
    API key.
    """
    with invocation.journal_client() as journal:
        link = People(journal).invite(name, url=url, expires_after=expires_after)
    invocation.terminal.err.prose(
        f"This link signs {link.name} in once, until {format_time(link.expires_at)}:"
    )
    invocation.terminal.out.line(link.url)
    invocation.terminal.document(
        {"name": link.name, "url": link.url, "expires_at": link.expires_at.isoformat()}
    )
    return Exit.SUCCEEDED


@click.command()
@journal_options
@click.pass_obj
def people(invocation: Invocation) -> Exit:
    """List who can get in to the console."""
    page = invocation.terminal.out
    with invocation.journal_client() as journal:
        everyone = People(journal).list()
    if everyone:
        rows = [
            (
                each.name,
                counted(each.sessions, "browser"),
                format_time(each.link_expires_at) if each.link_expires_at else "",
            )
            for each in everyone
        ]
        page.table([("Name", "Signed in", "Unused link expires"), *rows], indent="")
    else:
        page.prose(f"Nobody is invited {describe_journal(invocation)}.")
    invocation.terminal.document({"people": [each.to_dict() for each in everyone]})
    return Exit.SUCCEEDED


@click.command()
@click.argument("name")
@journal_options
@click.pass_obj
def revoke(invocation: Invocation, name: str) -> Exit:
    """Sign NAME out of the console, and end their link.

    What they have decided stays. To take an approval back, use "keeperhub withdraw".
    """
    with invocation.journal_client() as journal:
        if not People(journal).revoke(name):
            raise Refusal(
                "no_such_person",
                f"Nobody named {quote_value(name)} can get in, so nothing was revoked.",
                next_commands=[invocation.command("people", online=False)],
            )
    invocation.terminal.out.prose(f"{name} can no longer get in.", "good")
    invocation.terminal.document({"revoked": name})
    return Exit.SUCCEEDED
