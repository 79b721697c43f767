"""The rules of ``POST /api/execute/contract-call``, which serves both reads and writes."""

import json
from contextlib import suppress
from typing import Any

from . import _refusals as refusals
from ._abi import Function, decode, parse_function, read_function
from ._arguments import by_name, read_arguments, to_error_text, to_json, to_trace_text
from ._chains import NATIVE, Network
from ._formats import is_address, to_units
from ._http import Response
from ._ledger import Asset, Transaction
from ._operations import Operation, Prepared, Rejection

_NO_SENDER = "0x" + "00" * 20
_RELAY = "0x" + "7e" * 20
_BUILT_IN_ERRORS = [parse_function("Error(string)"), parse_function("Panic(uint256)")]
_PANICS = {"1": "AssertFalse", "17": "ArithmeticOverflowUnderflow", "18": "DivisionByZero"}
_CODES = {
    "Panic(": "panic",
    "exceeds allowance": "insufficient_allowance",
    "exceeds balance": "insufficient_token_balance",
    "paused": "contract_paused",
}
_CAPPED_FUNCTIONS = {
    "transfer(address,uint256)": "transfer",
    "transferFrom(address,address,uint256)": "transfer",
    "approve(address,uint256)": "approval",
}


class CallOperation(Operation):
    kind = "contract-call"
    value_field = "value"

    # check_schema sets these three. Errors of errorAbis are kept apart, since a send ignores them.
    _function: Function
    _errors: list[Function]
    _extra_errors: list[Function]

    @property
    def chain(self) -> object:
        return self.body.get("network") or self.body.get("chainId")

    @property
    def target(self) -> str:
        return str(self.body["contractAddress"])

    @property
    def wei(self) -> int | None:
        return to_units(self.body.get("value") or "0", 18)

    @property
    def _is_read(self) -> bool:
        return self._function.mutability in ("view", "pure")

    def check_schema(self) -> Response | None:
        body = self.body
        if self.chain is None:
            return refusals.missing("chainId")
        for field in ("contractAddress", "functionName"):
            if not body.get(field):
                return refusals.missing(field)
        for field in ("contractAddress", "functionName", "functionArgs", "value"):
            if not isinstance(body.get(field, ""), str):
                return refusals.invalid(field, f"{field} must be a string", "Invalid field type")
        try:
            # The live service would ask a block explorer for a missing ABI. The model has none.
            functions = _read_abi(body.get("abi"), "function")
            self._errors = _BUILT_IN_ERRORS + _read_abi(body["abi"], "error")
            extra = body.get("errorAbis") or []
            self._extra_errors = [error for abi in extra for error in _read_abi(abi, "error")]
        except (TypeError, ValueError, RecursionError):
            return Response(400, {"error": "Invalid ABI JSON", "field": "abi"})
        name = body["functionName"]
        function = next((each for each in functions if name in (each.name, each.signature)), None)
        if function is None:
            error = f"Function '{name}' not found in ABI"
            return Response(400, {"error": error, "field": "functionName"})
        self._function = function
        return None

    def read(self) -> Response | None:
        if not self._is_read:
            return None
        outputs = self._function.outputs
        try:
            values = self._decode_output(self.prepare(_NO_SENDER, dry_run=False).result.output)
        except Rejection as rejection:
            error = rejection.send_error
            if rejection.kind == "unavailable":
                error = f"Contract call failed: RPC failed on both endpoints. {error}"
            return Response(400, {"error": error})
        if len(outputs) == 1 and not outputs[0].name:
            return Response(200, {"result": to_json(outputs[0], values[0], named=True)})
        return Response(200, {"result": by_name(outputs, values)})

    def build(self, network: Network, sender: str, *, dry_run: bool) -> Transaction:
        function, wei = self._function, 0 if self._is_read else self.wei
        if not is_address(self.target):
            raise Rejection("validation", f"Invalid contract address: {self.target}")
        try:
            text = self.body.get("functionArgs", "")
            args = read_arguments(function.inputs, text, trim=not dry_run)
            calldata = function.calldata(*args)
        except (ValueError, RecursionError) as error:
            raise Rejection("validation", f"Invalid function arguments: {error}") from error
        contract = self.target.lower()
        verb = _CAPPED_FUNCTIONS.get(function.signature)
        collects = function.name == "transferFrom" and verb and args[0].lower() != sender
        if verb and not collects and not self._is_read:
            self.check_stablecoin_limit(self.stablecoin(network, contract), args[-1], verb)
        if wei is None:
            raise Rejection("validation", "Invalid value")
        if wei and function.mutability != "payable" and not dry_run:
            raise Rejection(
                "validation",
                f"Function '{function.name}' is not payable -- "
                "cannot send a non-zero value with this call",
            )
        coin = Asset(NATIVE, network.symbol, 18)
        return Transaction(network.id, sender, coin, contract, wei, function, calldata)

    def explain_revert(self, prepared: Prepared) -> Rejection:
        data = prepared.result.output
        reason = _describe_revert(data, self._errors + self._extra_errors)
        if reason is None:
            text = "execution reverted (unknown custom error)" if data else "missing revert data"
            fields = {"undecodedRevertData": "0x" + data.hex()} if data else {}
            reason = f"Simulation reverted: {text}"
        else:
            text = reason
            code = next((code for words, code in _CODES.items() if words in text), None)
            fields = {"code": code} if code else {}
        undecoded = _describe_revert(data, self._errors) is None
        return Rejection("revert", reason, f"Contract call failed: {text}", undecoded, **fields)

    def check_output(self, output: bytes) -> None:
        self._decode_output(output)

    def _decode_output(self, output: bytes) -> list[Any]:
        try:
            return decode(self._function.outputs, output)
        except ValueError:
            name = self._function.name
            problem = (
                f"{len(output)} bytes, which does not match the outputs"
                if output
                else "no data, but there are outputs"
            )
            error = f"Contract call failed: Contract returned {problem} in the ABI of {name}."
            raise Rejection("revert", error, undecoded=True) from None

    def return_value(self, output: bytes) -> object:
        outputs = self._function.outputs
        try:
            values = [to_json(*pair) for pair in zip(outputs, decode(outputs, output), strict=True)]
        except ValueError:
            return "0x" + output.hex()
        return values[0] if len(values) == 1 else values

    def echo(self, transaction: Transaction, *, sponsored: bool) -> dict[str, Any]:
        if not self.world.traces:
            return {"chainId": transaction.chain_id}
        function = self._function
        values = decode(function.inputs, transaction.calldata[4:])
        args = {
            parameter.name or f"arg{index}": to_trace_text(parameter, values[index])
            for index, parameter in enumerate(function.inputs)
        }
        executed_call = {
            "contractAddress": transaction.recipient,
            "from": transaction.sender,
            "functionName": function.name,
            "functionSignature": function.signature,
            "args": args,
            "sponsored": sponsored,
            "topLevelTo": _RELAY if sponsored else transaction.recipient,
            "reverted": False,
        }
        return {"chainId": transaction.chain_id, "executedCall": executed_call}


def _read_abi(text: Any, entry_type: str) -> list[Function]:
    entries = json.loads(text)
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("an ABI is an array of objects")
    return [read_function(entry) for entry in entries if entry.get("type") == entry_type]


def _describe_revert(data: bytes, errors: list[Function]) -> str | None:
    """Return revert data as ``Name(arguments)``, or None if none of ``errors`` decodes it."""
    for error in (each for each in errors if each.selector == data[:4]):
        with suppress(ValueError):
            pairs = zip(error.inputs, decode(error.inputs, data[4:]), strict=True)
            args = ", ".join(to_error_text(to_json(*pair)) for pair in pairs)
            if error.name == "Panic":
                args = _PANICS.get(args, args)
            return f"{error.name}({args})" if error.inputs else error.name
    return None
