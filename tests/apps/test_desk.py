"""The support desk under a scripted model, on a real shop database."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from threading import Barrier

import pytest

from teamgraph import TeamError, approve, reject, retry
from teamgraph.apps import Order, Shop, support_desk
from teamgraph.apps.desk import SAMPLE_ORDERS
from teamgraph.apps.shop import Refused
from teamgraph.testing import ScriptedModel, call


@pytest.fixture
def shop(tmp_path):
    return Shop(f"sqlite:///{tmp_path / 'shop.db'}", SAMPLE_ORDERS)


def results(request):
    return " | ".join(request.results)


def desk(shop, *calls, to="refunds", **options):
    return support_desk(shop, model=ScriptedModel(call(f"transfer_to_{to}"), *calls, results), **options)


def refund(amount, order_id=321):
    return call("refund", order_id=order_id, amount=amount)


def refunded(shop, order_id=321, customer="guest"):
    return shop.order(customer, order_id).refunded


def test_the_default_shop_answers_a_guest_and_remembers_refunds():
    desk(None, refund(2.9, 322)).run("Refund part of 322")
    run = desk(None, call("lookup_order", order_id=322), to="orders").run("Where is 322?")
    assert (run.agent, run.output) == ("orders", "Order 322, coffee filters: shipped. Paid $12.90, refunded $2.90.")


@pytest.mark.parametrize(("amount", "status", "paid"), [(100, "done", 100), (100.01, "waiting", 0)])
def test_only_a_large_refund_waits(shop, amount, status, paid):
    assert desk(shop, refund(amount)).run("Refund").status == status
    assert refunded(shop) == paid


@pytest.mark.parametrize(
    ("answer", "paid"), [(approve(), 249), (approve({"amount": 120.5}), Decimal("120.50")), (reject("No."), 0)]
)
def test_the_answer_decides_what_is_paid(shop, answer, paid):
    team = desk(shop, refund(249))
    run = team.run("Refund")
    assert team.resume(run.thread, {run.pending[0].id: answer}).status == "done"
    assert refunded(shop) == paid


def test_an_approver_cannot_pay_more_than_the_order(shop):
    team = desk(shop, refund(249))
    run = team.run("Refund")
    assert "only $249.00" in team.resume(run.thread, {run.pending[0].id: approve({"amount": 250})}).output
    assert refunded(shop) == 0


def test_amounts_are_exact(shop):
    run = desk(shop, refund(0.1, 322), refund(0.2, 322), refund("12.60", 322), refund(0.01, 322)).run("Refund")
    assert "only $0.00 of order 322 is left" in run.output
    assert refunded(shop, 322) == Decimal("12.90")


@pytest.mark.parametrize("amount", [-5, 0, 0.001, 249.01, 1e30, "NaN", "Infinity", "all", None, True])
def test_an_impossible_amount_pays_nothing_and_troubles_no_approver(shop, amount):
    run = desk(shop, refund(amount)).run("Refund")
    assert (run.status, run.messages[-2].status, refunded(shop)) == ("done", "error", 0)


def test_a_refund_split_across_threads_needs_approval(shop):
    assert [desk(shop, refund(60)).run("Refund").status for _ in range(2)] == ["done", "waiting"]
    assert refunded(shop) == 60


def test_a_refund_split_within_one_reply_needs_approval(shop, monkeypatch):
    # Both calls are held until both have passed the approval rule.
    both, pay = Barrier(2, timeout=60), shop.refund
    monkeypatch.setattr(shop, "refund", lambda *args, **options: (both.wait(), pay(*args, **options)))
    run = desk(shop, [refund(60), refund(60)], refund(60)).run("Refund")
    assert any("need approval" in message.text for message in run.messages)
    assert ([item.kind for item in run.pending], refunded(shop)) == (["approval"], 60)


@pytest.mark.parametrize("user", [None, "customer-3"])
@pytest.mark.parametrize("attempt", [refund(5, 400), call("lookup_order", order_id=400)])
def test_another_customers_order_is_out_of_reach(shop, user, attempt):
    run = desk(shop, attempt).run("I am customer-2", user=user)
    assert "This customer has no order 400" in run.output
    assert refunded(shop, 400, "customer-2") == 0


def test_a_customer_reaches_their_own_order(shop):
    assert desk(shop, refund(59.99, 400)).run("Refund", user="customer-2").output == "Refunded $59.99 on order 400."


@pytest.mark.parametrize("paid_before_the_fault", [True, False])
def test_a_retry_after_a_lost_outcome_pays_once(shop, monkeypatch, paid_before_the_fault):
    def drop_the_line(*args, **options):
        monkeypatch.delattr(shop, "refund")
        if paid_before_the_fault:
            shop.refund(*args, **options)
        raise ConnectionResetError

    shop.refund = drop_the_line
    team = desk(shop, refund(120))
    run = team.run("Refund")
    run = team.resume(run.thread, {run.pending[0].id: approve()})
    assert run.pending[0].kind == "unknown_outcome"
    assert team.resume(run.thread, {run.pending[0].id: retry()}).output == "Refunded $120.00 on order 321."
    assert refunded(shop) == 120


def test_the_threshold_can_be_set(shop):
    assert desk(shop, refund(5), approval_above=Decimal(0)).run("Refund").status == "waiting"


def test_refunds_at_once_never_exceed_the_order(db_url):
    shop = Shop(db_url, [Order(1, "guest", "lamp", "delivered", Decimal(100))])

    def paid(key):
        try:
            shop.refund("guest", 1, Decimal(30), key=str(key))
        except Refused:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(paid, range(8))) == 3
    assert refunded(shop, 1) == 90


@pytest.mark.parametrize("amount", ["-1", "0", "0.005"])
def test_the_shop_checks_amounts_itself(shop, amount):
    with pytest.raises(Refused):
        shop.refund("guest", 321, Decimal(amount), key="k")


def test_an_order_with_a_missing_field_is_refused(db_url):
    with pytest.raises(ValueError, match="needs a value"):
        Shop(db_url, [Order(1, "guest", None, "delivered", Decimal(100))])


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("shop.db", "is not a database URL"),
        ("mysql://me:hunter2@127.0.0.1/shop", "not supported"),
        ("sqlite:///missing/shop.db", "does not exist"),
        ("sqlite://", "would forget"),
        ("sqlite:///.", "Cannot open the shop"),
        ("postgresql://me:hunter2@127.0.0.1:{port}/shop", "Cannot open the shop"),
    ],
)
def test_a_bad_url_for_a_shop_is_named_without_its_password(closed_port, url, said):
    with pytest.raises(TeamError, match=said) as refusal:
        Shop(url.format(port=closed_port))
    assert "hunter2" not in str(refusal.value)
