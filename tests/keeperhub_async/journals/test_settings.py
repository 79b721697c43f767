"""Settings whose quotes were kept, and errors that name the environment variable."""

import pytest

from keeperhub_async import KeeperHub
from keeperhub_core import ConfigurationError, JournalError


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("KEEPERHUB_JOURNAL", "KH_API_KEY", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEEPERHUB_API_KEY", "kh_test")
    monkeypatch.setenv("KEEPERHUB_BASE_URL", "http://127.0.0.1:1")


@pytest.mark.parametrize(
    "value",
    ["'/data/j.db'", '"/data/j.db"', "\u201c/data/j.db\u201d", "'/data'/j.db", "':memory:'"],
)
def test_a_quoted_path_is_refused(monkeypatch, tmp_path, value):
    monkeypatch.setenv("KEEPERHUB_JOURNAL", value)
    with pytest.raises(ConfigurationError, match=r"starts with a quote.*KEEPERHUB_JOURNAL"):
        KeeperHub()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("KEEPERHUB_JOURNAL", "'postgresql://keeper:horse@127.0.0.1/db'"),
        ("KEEPERHUB_API_KEY", '"kh_horse"'),
        ("KEEPERHUB_BASE_URL", "'https://horse.example'"),
        ("XDG_STATE_HOME", "'/state'"),
    ],
)
def test_a_quoted_variable_is_named_and_no_secret_is_shown(monkeypatch, name, value):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match="starts with a quote") as caught:
        KeeperHub()
    assert name in str(caught.value)
    assert "horse" not in str(caught.value)


@pytest.mark.parametrize(
    "arguments",
    [
        {"journal": "'j.db'"},
        {"journal": "sqlite:///'j.db'"},
        {"namespace": "'sales'"},
        {"base_url": "'https://service.example'"},
        {"rpc_urls": {"base-sepolia": "'https://node.example'"}},
    ],
    ids=str,
)
def test_a_quoted_argument_is_refused(arguments):
    with pytest.raises(ConfigurationError, match="starts with a quote"):
        KeeperHub(**arguments)


def test_a_quote_inside_a_value_is_kept(tmp_path):
    with KeeperHub(journal="Ada's/j.db", namespace="Ada's") as hub:
        assert hub.list() == []
    assert (tmp_path / "Ada's" / "j.db").is_file()


def test_an_error_names_the_variable_only_if_that_chose_the_journal(monkeypatch, tmp_path):
    monkeypatch.setenv("KEEPERHUB_JOURNAL", str(tmp_path))
    for journal, named in [(None, True), (tmp_path, False)]:
        with KeeperHub(journal=journal) as hub, pytest.raises(JournalError) as caught:
            hub.list()
        assert ("KEEPERHUB_JOURNAL" in str(caught.value)) is named
