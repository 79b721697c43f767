import pytest

from keeperhub_core._shared import hide_secrets, redact_url


@pytest.mark.parametrize(
    "secret",
    ["kh_a-b_c", "wfb_abc", "https://abc.node.example/v2", "base-sepolia=node.example/abc"],
)
def test_keys_and_urls_are_hidden(secret):
    assert hide_secrets(f"bad value {secret} here") == "bad value (hidden) here"


def test_the_sdks_own_urls_can_be_kept():
    text = "postgresql://db/journal refused 'https://node.example/abc'"
    assert hide_secrets(text, urls=False) == "postgresql://db/journal refused (hidden)"


def test_a_known_key_is_hidden_without_changing_other_data():
    text = '{"link": "https://scan.example/tx", "id": "kh_other", "error": "bad kh_abc"}'
    assert hide_secrets(text, api_key="kh_abc") == text.replace("kh_abc", "kh_hidden")
    assert hide_secrets(text, api_key="id") == text


def test_a_database_url_loses_its_password_and_unknown_parameters():
    url = "postgresql://me:abc@db:5432/journal?%70assword=abc&sslmode=require"
    assert redact_url(url) == "postgresql://me@db:5432/journal?sslmode=require"
