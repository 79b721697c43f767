"""Choosing a schema. The tests that every journal must pass also run through PgBouncer."""

from urllib.parse import quote

import pytest

from keeperhub_async import JournalClient
from keeperhub_core import ConfigurationError, JournalError, Succeeded
from tests.keeperhub_async.journals.support import pay_sync

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("schema", ["payments", 'Pay "ments"; $1 ? é'])
def test_a_schema_holds_the_tables_and_leaks_to_no_other_client(
    postgres, pgbouncer, sandbox, schema
):
    postgres.run('CREATE SCHEMA "{}"'.format(schema.replace('"', '""')))
    parameter = f"?schema={quote(schema)}"
    assert isinstance(pay_sync(sandbox, pgbouncer.url + parameter), Succeeded)
    assert pay_sync(sandbox, postgres.url + parameter).paid_earlier
    holders = postgres.run("SELECT schemaname FROM pg_tables WHERE tablename = 'keeperhub_tasks'")
    assert (schema,) in holders
    assert ("public",) not in holders
    with postgres.connect(pgbouncer.url) as other:
        paths = {other.execute("SHOW search_path", prepare=False).fetchone() for _ in range(12)}
    assert paths == {('"$user", public',)}
    with JournalClient(pgbouncer.url + parameter) as journal:
        journal.rebuild_totals()
        assert journal.check() == []
        assert journal.name.endswith(parameter)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("postgres?schema=missing", "no schema"),
        ("postgres?options=-csearch_path%3Dpayments", "schema=NAME"),
        ("elsewhere", "no such database"),
    ],
)
def test_a_wrong_setting_is_named(pgbouncer, sandbox, ending, words):
    with pytest.raises(JournalError, match=f"cannot be used.*{words}"):
        pay_sync(sandbox, pgbouncer.url.removesuffix("postgres") + ending)
    assert sandbox.requests == []


@pytest.mark.parametrize(
    "query", ["schema=", "schema=a&schema=b", f"schema={'a' * 64}", "schema='a'"]
)
def test_a_schema_that_could_mean_another_is_refused(postgres, query):
    with pytest.raises(ConfigurationError, match="schema"):
        JournalClient(f"{postgres.url}?{query}")
