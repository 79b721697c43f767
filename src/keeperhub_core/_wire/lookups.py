"""Reading the look-up routes that the lifecycle uses. The rate limit does not count them."""

from typing import Any
from urllib.parse import urlencode

import attrs

from .._values.outcomes import Candidate
from .._values.time import as_datetime
from .decoding import as_address, as_count, as_hash, as_id, as_time, as_word, decode
from .replies import NoReply, Reply
from .request_errors import RequestError, read_request_error
from .status import chain_id_of

USER_PATH = "/api/user"
CHAINS_PATH = "/api/chains"


@attrs.frozen
class _User:
    wallet_address: str | None


def read_wallet(answer: Reply | NoReply) -> str | RequestError | None:
    if isinstance(answer, Reply) and answer.status == 200 and (user := decode(answer, _User)):
        return as_address(user.wallet_address)
    return read_request_error(answer)


@attrs.frozen
class _Chain:
    chain_id: int
    is_enabled: Any = True


def lacks_chain(answer: Reply | NoReply, chain_id: int) -> bool:
    chains = decode(answer, list[_Chain]) if isinstance(answer, Reply) else None
    return bool(chains) and not any(c.chain_id == chain_id and c.is_enabled for c in chains or ())


@attrs.frozen
class _Run:
    id: str
    started_at: str
    status: Any = None
    direct_type: Any = None
    network: Any = None
    transaction_hashes: Any = None


@attrs.frozen
class _Runs:
    runs: list[_Run]
    total: Any = None
    next_cursor: Any = None


@attrs.frozen
class Run:
    candidate: Candidate
    kind: str | None
    chain_id: int | None


@attrs.frozen
class RunsPage:
    runs: tuple[Run, ...]
    total: int | None
    has_more: bool


def runs_path(start: float, end: float, page: int) -> str:
    # This uses page numbers, because the cursor skips runs that share a timestamp. It does not
    # filter by network, because the server matches whatever spelling each client sent.
    first, last = (f"{as_datetime(max(moment, 0)):%Y-%m-%dT%H:%M:%S}Z" for moment in (start, end))
    query = {"range": "custom", "customStart": first, "customEnd": last, "limit": 100, "page": page}
    return "/api/analytics/runs?source=direct&" + urlencode(query)


def read_runs(answer: Reply | NoReply) -> RunsPage | RequestError:
    body = decode(answer, _Runs) if isinstance(answer, Reply) and answer.status == 200 else None
    if not body:
        return read_request_error(answer)
    runs = []
    for run in body.runs:
        started = as_time(run.started_at)
        if not as_id(run.id) or started is None:
            return read_request_error(answer)
        listed = run.transaction_hashes if isinstance(run.transaction_hashes, list) else []
        hashes = (as_hash(each.get("hash")) for each in listed if isinstance(each, dict))
        candidate = Candidate(
            execution_id=run.id,
            status=as_word(run.status),
            started_at=as_datetime(started),
            transaction_hash=next(hashes, None),
        )
        kind = run.direct_type if isinstance(run.direct_type, str) else None
        runs.append(Run(candidate, kind, chain_id_of(run.network)))
    return RunsPage(tuple(runs), as_count(body.total), body.next_cursor is not None)
