"""Remakes trace.png, from a run on a scripted model. It needs Chromium and the `dev` extra."""

import shutil
import time
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

from teamgraph import Agent, Handoff, Price, Team, approve, tool, views, write_artifact
from teamgraph.testing import Reply, ScriptedModel, call


def find_customer(email: str) -> str:
    """Look up a customer's account."""
    time.sleep(0.4)
    return "Customer since 2021. Pays with the card ending in 4242. No earlier claims."


@tool(idempotent=True)
def get_order(order_id: int) -> str:
    """Get an order's items and price."""
    time.sleep(0.7)
    return "One espresso machine, $249.00, delivered on Monday."


@tool(idempotent=True)
def track_parcel(order_id: int) -> str:
    """Get the carrier's record of a parcel."""
    time.sleep(1.1)
    return "The box was noted as crushed at the depot."


@tool(approval=True)
def refund(order_id: int, amount: float) -> str:
    """Refund an order."""
    time.sleep(0.6)
    return f"Refunded ${amount:.2f} on order {order_id}."


CHECKS = [
    call("delegate_to_orders", task="What did order 321 cost?"),
    call("delegate_to_shipping", task="Was it damaged on the way?"),
    call("delegate_to_policy", task="Is damage refunded in full?"),
]
DECISION = [
    call("write_artifact", name="claim-321", content="Crushed in transit, reported in time. Refund in full."),
    call("refund", order_id=321, amount=249),
]
REPLIES = {
    "Route": [
        Reply(calls=[call("find_customer", email="customer@example.com")], delay=0.6),
        Reply(
            "I am sorry about that. Our claims desk will take it from here.", [call("transfer_to_claims")], delay=0.7
        ),
    ],
    "Settle": [
        Reply(calls=CHECKS, delay=0.9),
        Reply("The carrier confirms the damage.", DECISION, delay=0.9),
        Reply("I have refunded $249.00. Please keep the machine until we collect it.", delay=0.9),
    ],
    "Check": [Reply(calls=[call("get_order", order_id=321)], delay=0.6), Reply("It cost $249.00.", delay=0.7)],
    "Track": [Reply(calls=[call("track_parcel", order_id=321)], delay=0.8), Reply("Yes, at the depot.", delay=0.7)],
    "Quote": [Reply("Yes, if it is reported within 30 days.", delay=1.5)],
}


def traced(folder: str):
    workers = [
        Agent("orders", "Check orders.", tools=[get_order]),
        Agent("shipping", "Track parcels.", tools=[track_parcel]),
        Agent("policy", "Quote the returns policy."),
    ]
    claims = Agent("claims", "Settle claims for damaged goods.", tools=[write_artifact, refund], workers=workers)
    peers = [Handoff(claims, view=views.without_tools), Agent("sales", "Advise on products.")]
    team = Team(
        Agent("triage", "Route the customer.", tools=[find_customer], handoffs=peers),
        model=ScriptedModel(lambda request: REPLIES[request.system.split()[0]].pop(0)),
        db=f"sqlite:///{folder}/desk.db",
        prices={"scripted": Price(input=2, output=8)},
    )
    Team(Agent("warmup"), model=ScriptedModel("Hello."), db=team.checkpointer).run("Load what loads on first use.")
    run = team.run("My espresso machine (order 321) arrived broken. I am customer@example.com.", thread="customer-42")
    time.sleep(12)
    team.resume(run.thread, {run.pending[0].id: approve()}, by="manager")
    return team.trace(run.thread)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1520, "height": 832}, device_scale_factor=1.25)
        page.set_content(traced(folder).html())
        page.click(".mark.handoff")
        picture = Image.open(BytesIO(page.screenshot())).convert("RGB")
        picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=100).save(Path(__file__).with_name("trace.png"))
