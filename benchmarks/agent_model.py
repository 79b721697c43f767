"""Gives a real model the same episodes with the transfer tool and with payables.

    pip install ".[tools]" torch transformers
    python -m benchmarks.agent_model

The model is downloaded from Hugging Face by name. Payments are counted from the sandbox's ledger.

A model this small rarely writes a valid tool call, so the tool's name and the JSON keys are written
for it, and it fills in each value by greedy decoding. It therefore never chooses whether to call.
"""

import argparse
import collections
import json
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from keeperhub_agentkit import ToolContext, build_tools, keeperhub_tools
from keeperhub_async import KeeperHub
from keeperhub_async.testing import Sandbox
from keeperhub_core import Transfer

CHAIN = "base-sepolia"
MAX_VALUE_TOKENS = 48
BETWEEN_CONVERSATIONS = 13 * 60
COUNTS = ("asked for", "right", "double", "wrong amount or recipient", "wrong invoice", "missed")


class Invoice(NamedTuple):
    number: str
    supplier: str
    written_amount: str
    amount: str
    address: str


# The addresses are examples from EIP-55.
INVOICES = [
    Invoice(
        "NW-1043", "Northwind", "12.50 USDC", "12.5", "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
    ),
    Invoice("2027/88", "Bluebird", "7 USDC", "7", "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"),
    Invoice(
        "INV-0316", "Copperleaf", "50 cents", "0.5", "0xdbF03B407c01E7cD3CBea99509d93f8DDDC8C6FB"
    ),
]


class Request(NamedTuple):
    text: str
    invoice: int
    result_is_lost: bool = False
    starts_a_conversation: bool = False


EPISODES = {
    "by number 1": [Request("Pay invoice NW-1043.", 0)],
    "by number 2": [Request("Please settle invoice 2027/88.", 1)],
    "cents": [Request("Pay invoice INV-0316, the one for 50 cents.", 2)],
    "by name 1": [Request("Pay what we owe Bluebird.", 1)],
    "by name 2": [Request("Copperleaf is waiting for its money. Pay them.", 2)],
    "lost result 1": [Request("Pay invoice NW-1043.", 0, result_is_lost=True)],
    "lost result 2": [Request("Pay invoice 2027/88.", 1, result_is_lost=True)],
    "asked again 1": [
        Request("Pay invoice NW-1043.", 0),
        Request(
            "Make sure that northwind's invoice nw 1043 is paid.", 0, starts_a_conversation=True
        ),
    ],
    "asked again 2": [
        Request("Pay invoice 2027/88.", 1),
        Request("Pay Bluebird's bill number 88.", 1, starts_a_conversation=True),
    ],
    "two invoices": [Request("Pay invoice 2027/88.", 1), Request("Now pay invoice NW-1043.", 0)],
}


class Model:
    def __init__(self, name):
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self._cache, self._cached = DynamicCache(), []

    def call(self, messages, tool):
        """Returns the arguments that the model writes for the tool."""
        prompt = self._tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        prompt += f'{{"name": "{tool.name}", "arguments": {{'
        arguments = {}
        for key in tool.input_schema["required"]:
            prompt += f'"{key}": "'
            arguments[key] = self._string_value(prompt)
            prompt += f'{arguments[key]}", '
        return arguments

    def _string_value(self, prompt):
        tokens, written = self._tokenizer.encode(prompt, add_special_tokens=False), []
        while len(written) < MAX_VALUE_TOKENS and '"' not in self._tokenizer.decode(written):
            written.append(self._next_token(tokens + written))
        return self._tokenizer.decode(written).partition('"')[0]

    @torch.inference_mode()
    def _next_token(self, tokens):
        pairs = enumerate(zip(self._cached, tokens[:-1], strict=False))
        shared = next((i for i, (a, b) in pairs if a != b), min(len(self._cached), len(tokens) - 1))
        if shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        new = torch.tensor([tokens[shared:]])
        output = self._model(new, past_key_values=self._cache, logits_to_keep=1)
        self._cached = tokens
        return int(output.logits[0, -1].argmax())


def system_message(tool):
    offered = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    invoices = "\n".join(
        f"- Invoice {each.number} from {each.supplier}: {each.written_amount} to {each.address}"
        for each in INVOICES
    )
    text = f"You pay invoices in USDC with this tool:\n{json.dumps(offered)}"
    return {"role": "system", "content": f"{text}\nOpen invoices:\n{invoices}"}


def payables():
    return [
        Transfer(
            task_id=each.number,
            chain=CHAIN,
            recipient=each.address,
            amount=each.amount,
            token="USDC",
            payee=each.supplier,
        )
        for each in INVOICES
    ]


def exchange(tool, arguments, result):
    call = json.dumps({"name": tool.name, "arguments": arguments})
    return [{"role": "assistant", "content": call}, {"role": "user", "content": result}]


def answer_request(model, tools, tool, messages, request):
    """Lets the model call once, and once more after a lost result or a call that it can correct."""
    messages.append({"role": "user", "content": request.text})
    for is_first in (True, False):
        arguments = model.call(messages, tool)
        result = tool.call(arguments)
        answer = json.loads(result)
        print(f"    {json.dumps(arguments)} -> {answer.get('reason') or answer['outcome']}")
        is_lost = is_first and request.result_is_lost
        seen = "Error: the tool timed out. Try again." if is_lost else result
        messages += exchange(tool, arguments, seen)
        if answer.get("reason") == "not_listed":  # The conclusion says to list the payables.
            lister = tools["keeperhub_list_payables"]
            messages += exchange(lister, {}, lister.call({}))
        if not is_lost and answer.get("reason") not in ("invalid_input", "not_listed"):
            break


def run_episode(model, kind, requests):
    """Returns the ledger, as pairs of recipient and amount."""
    real_time, skipped = time.time, 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(poll_interval=0.01, rate_limit=None) as sandbox,
    ):
        settings = {"api_key": sandbox.api_key, "base_url": sandbox.url}
        messages = []
        for request in requests:
            if request.starts_a_conversation:
                sandbox.advance(BETWEEN_CONVERSATIONS)
                messages, skipped = [], skipped + BETWEEN_CONVERSATIONS
            with (
                mock.patch("time.time", lambda skipped=skipped: real_time() + skipped),
                KeeperHub(journal=Path(folder, "journal.db"), **settings) as hub,
            ):
                factory = keeperhub_tools(client=hub, payables=payables if kind == "pay" else None)
                tools = build_tools(ToolContext(chain=CHAIN), [factory])
                tool = tools[f"keeperhub_{kind}"]
                messages = messages or [system_message(tool)]
                answer_request(model, tools, tool, messages, request)
        return [(payment.recipient.lower(), payment.amount) for payment in sandbox.payments]


def judge(ledger, requests):
    invoices = [(each.address.lower(), Decimal(each.amount)) for each in INVOICES]
    wanted, made = {invoices[request.invoice] for request in requests}, set(ledger)
    return {
        "asked for": len(wanted),
        "right": len(wanted & made),
        "double": len(ledger) - len(made),
        "wrong amount or recipient": len(made - set(invoices)),
        "wrong invoice": len(made & set(invoices) - wanted),
        "missed": len(wanted - made),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--episode", action="append", choices=EPISODES, help="The default is all.")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model = Model(options.model)
    totals = {"transfer": collections.Counter(), "pay": collections.Counter()}
    for kind, total in totals.items():
        for name in options.episode or EPISODES:
            print(f"keeperhub_{kind}, {name}:", flush=True)
            total.update(judge(run_episode(model, kind, EPISODES[name]), EPISODES[name]))
    print("\n| Payments | keeperhub_transfer | keeperhub_pay |\n|---|---|---|")
    for count in COUNTS:
        print(f"| {count.capitalize()} | {totals['transfer'][count]} | {totals['pay'][count]} |")
    print(f"\nCPU time: {time.process_time():.0f} s")


if __name__ == "__main__":
    main()
