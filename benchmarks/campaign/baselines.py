"""The two clients that a careful user would write from KeeperHub's documents, on httpx."""

import hashlib
import json
import ssl
import time
from contextlib import contextmanager, suppress

import httpx

from .job import BACKOFF, CHAIN_ID, DEADLINE, MAX_BACKOFF, REQUEST_TIMEOUT, USDC, Verdict

# No request uses TLS, but without a context httpx loads every root certificate for each client.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_VERDICTS = {"completed": Verdict.PAID, "failed": Verdict.UNPAID}
_TRANSFER_ABI = {
    "type": "function",
    "name": "transfer",
    "stateMutability": "nonpayable",
    "inputs": [{"name": "to", "type": "address"}, {"name": "amount", "type": "uint256"}],
    "outputs": [],
}


def key_of(job):
    recipe = f"{job.task_id}|{CHAIN_ID}|{job.recipient}|{job.amount}|{USDC}"
    return hashlib.sha256(recipe.encode()).hexdigest()


def plain(job):
    return _client(job, {})


def keyed(job):
    return _client(job, {"Idempotency-Key": key_of(job)})


def another_tool(job):
    """Derives the same key, but spells the amount differently in the body."""
    spelled = job._replace(amount=job.amount + ("0" if "." in job.amount else ".0"))
    return _client(spelled, {"Idempotency-Key": key_of(job)})


def _path_and_body(job):
    if job.as_contract_call:
        return "/api/execute/contract-call", {
            "chainId": CHAIN_ID,
            "contractAddress": USDC,
            "abi": json.dumps([_TRANSFER_ABI]),
            "functionName": "transfer",
            "functionArgs": json.dumps([job.recipient, str(job.units)]),
        }
    return "/api/execute/transfer", {
        "chainId": CHAIN_ID,
        "recipientAddress": job.recipient,
        "amount": job.amount,
        "tokenAddress": USDC,
    }


@contextmanager
def _client(job, send_headers):
    headers = {"Authorization": f"Bearer {job.api_key}"}
    with httpx.Client(base_url=job.base_url, headers=headers, verify=_TLS) as http:
        yield lambda: _Call(http).pay(*_path_and_body(job), send_headers)


class _Call:
    def __init__(self, http):
        self._http = http
        self._end = time.monotonic() + DEADLINE
        self._retry_after = 0.0

    def pay(self, path, body, headers):
        in_doubt = False
        for _ in self._tries():
            status, fields = self._ask("POST", path, json=body, headers=headers)
            if execution_id := fields.get("executionId") or fields.get("originalExecutionId"):
                return self._follow(execution_id)
            if fields.get("code") == "idempotency_conflict":
                return Verdict.UNKNOWN
            if status is None or not 400 <= status < 500 or status == 409:
                in_doubt = True
            elif not self._retry_after:
                break
        return Verdict.UNKNOWN if in_doubt else Verdict.UNPAID

    def _follow(self, execution_id):
        for _ in self._tries():
            _, fields = self._ask("GET", f"/api/execute/{execution_id}/status")
            if verdict := _VERDICTS.get(fields.get("status")):
                return verdict
        return Verdict.UNKNOWN

    def _tries(self):
        pause = BACKOFF
        while time.monotonic() < self._end:
            yield
            time.sleep(max(pause, self._retry_after))
            pause = min(2 * pause, MAX_BACKOFF)

    def _ask(self, method, path, **options):
        """Returns the status (None without a whole reply) and the JSON object (or an empty one)."""
        give_up, content = time.monotonic() + REQUEST_TIMEOUT, b""
        self._retry_after = 0.0
        try:
            with self._http.stream(method, path, timeout=REQUEST_TIMEOUT, **options) as reply:
                for chunk in reply.iter_bytes():
                    content += chunk
                    # httpx's own time-out starts again with every byte.
                    if time.monotonic() > give_up:
                        return None, {}
        except httpx.TransportError:
            return None, {}
        self._retry_after = float(reply.headers.get("retry-after", 0))
        with suppress(ValueError):
            return reply.status_code, json.loads(content)
        return reply.status_code, {}
