"""The commands that serve the console and say who gets in."""

import functools
import signal
import socket

import httpx
import pytest

import keeperhub_cli
from tests.keeperhub_cli import running
from tests.keeperhub_console.browsing import first_document

cli = functools.partial(running.run, keeperhub_cli.main)


def test_people_are_invited_listed_and_revoked():
    link = cli("invite Finance --url https://pay.example.com/ --json").json["url"]
    assert link.startswith("https://pay.example.com/sign-in/")
    assert cli("invite Treasury").out.startswith("http://127.0.0.1:8400/sign-in/")
    assert cli("revoke finance").code == 0
    assert [each["name"] for each in cli("people --json").json["people"]] == ["Treasury"]
    assert "Treasury" in cli("people").out
    assert cli("revoke finance").code == 2


@pytest.mark.parametrize(
    "line",
    [
        "console --host 0.0.0.0",
        "console --host 0.0.0.0 --url http://127.0.0.1:8400",
        "console --port 0 --url http://pay.example.com",
        "invite Finance --url http://pay.example.com",
    ],
)
def test_plain_http_stays_on_this_machine(line):
    result = cli(line)
    assert (result.code, "https://" in result.err) == (2, True)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli(f"console --port {taken.getsockname()[1]}")
    assert (result.code, "Choose another --port" in " ".join(result.err.split())) == (2, True)


@pytest.mark.slow
def test_the_console_starts_with_the_journal_alone_and_stops_cleanly():
    with running.child("console --port 0 --json") as process:
        link = cli("invite Finance --json --url", first_document(process)["url"]).json["url"]
        with httpx.Client(follow_redirects=True) as client:
            assert "Nothing needs you" in client.post(link).text
        process.send_signal(signal.SIGTERM)
        result = running.ended(process)
    assert (result.code, link.rpartition("/")[2] in result.out + result.err) == (0, False)
