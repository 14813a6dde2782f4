"""The work that every contender does. It runs in each one's environment, so it needs the standard library alone."""

from base64 import b64encode
from itertools import cycle, islice
from random import Random

MODEL = "gpt-4.1"  # its window of a million tokens keeps every library from compacting
SPECIALISTS = ["orders", "refunds"]
INSTRUCTIONS = {
    "triage": "Route the customer to the right specialist.",
    "orders": "Answer questions about orders. Look the order up first.",
    "refunds": "Answer questions about refunds. Look the order up first.",
}
GREETING = "Hello."
ANSWER = "I have looked your order up. It left the warehouse on Monday, and should reach you within three days."


def lookup(order: int) -> str:
    """Look up an order."""
    return b64encode(Random(order).randbytes(768)).decode()  # 1 KB that hardly compresses


def question(number):
    return f"What has become of my order {number}"


def repeated(history, turns, is_question):
    """Yields (a number for the turn, message) for so many further turns, copied from those of the history."""
    starts = [index for index, message in enumerate(history) if is_question(message)]
    made = [history[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    for number, turn in enumerate(islice(cycle(made), turns), len(made)):
        for message in turn:
            yield number, message
