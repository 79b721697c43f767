import csv

from keeperhub_async.payouts import Payout

A, B, C, DAI, OTHER = ("0x" + pair * 20 for pair in ("a1", "b2", "c3", "da", "7e"))
ROWS = (f"inv-1,{A},12.5", f"inv-2,{B},3", f"inv-3,{C},40")
OPTIONS = {"batch": "jan", "chain": "base-sepolia", "token": "USDC"}


def file_of(*rows, header="reference,recipient,amount"):
    return "\n".join([header, *rows]).encode()


def prepare(hub, *rows, header="reference,recipient,amount", **options):
    return Payout.prepare(hub, file_of(*rows, header=header), **OPTIONS | options)


def warnings(payout):
    return {warning.kind: warning for warning in payout.plan.warnings}


def outcomes(results):
    return [result.to_dict()["outcome"] for result in results]


def saved(column="outcome"):
    with open("out.csv", newline="", encoding="utf-8") as file:
        return [row[column] for row in csv.DictReader(file, strict=True)]
