"""Settles complaints within a budget. The model is scripted: no key, no network, no bill."""

from model import ask

import agentdb


def settle(complaints):
    refunded = 0
    with agentdb.guard("refunds", cost=0.05):
        for fault, price in complaints:
            verdict = ask(f"Refund? {fault}")
            if verdict == "yes":
                refunded += price
    return refunded


total = settle([("cracked", 75), ("too blue", 240), ("late", 9)])
print(f"Refunded ${total}.")
