"""The trace's page, in headless Chromium."""

import asyncio
import os
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from support import processes
from support.talk import by_agent, scripted, then
from teamgraph import Agent, Handoff, Limits, Price, approve, tool, views, write_artifact
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import Fault, Reply, call
from teamgraph.traces import Message, Messages, ModelCall, Stretch, Task, ToolCall, Trace, TracedRun, read_trace

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=60_000)

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
REQUIRE_CHROMIUM = os.environ.get("TEAMGRAPH_REQUIRE_CHROMIUM") == "1"
START = datetime(2026, 1, 2, tzinfo=UTC)
PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if REQUIRE_CHROMIUM else pytest.skip)("Chromium is not on the PATH.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield await browser.new_page(viewport={"width": 1200, "height": 700})
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def show(tab):
    """Opens a trace's file. The test fails on any error, any breach of the policy, and any request but for the file."""
    problems, path = [], Path("page.html").absolute()
    listeners = {
        "pageerror": problems.append,
        "console": lambda message: problems.append(message.text),
        "request": lambda request: request.url.startswith((path.as_uri(), "data:")) or problems.append(request.url),
    }

    async def show(trace):
        trace.save(path)
        await tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert problems == []


def card_number() -> str:
    return "4111 1111"


def stock(item: str) -> str:
    return f"no {item} left"


@tool(approval=True)
def refund(amount: int) -> str:
    return "refunded"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A thread's trace while it waits and when it is done, and the requests that were sent."""
    claims = Agent(
        "claims", "Settle.", tools=[refund, write_artifact], workers=[Agent("depot", "Count.", tools=[stock])]
    )
    peers = [Handoff(claims, view=views.without_tools), Agent("sales")]
    team, model = scripted(
        Agent("triage", "Route.", tools=[card_number], handoffs=peers),
        Fault(500, retry_after=0.001), call("card_number"), call("transfer_to_claims"),
        call("delegate_to_depot", task="Any kettles?"), call("stock", item="kettle"), "None left.",
        call("write_artifact", name="claim", content="Refund it."), call("refund", amount=249), "It is refunded.",
        db=f"sqlite:///{tmp_path_factory.mktemp('desk')}/desk.db", prices={"scripted": Price(input=10, output=10)},
    )  # fmt: skip
    run = team.run("My kettle leaks", thread="t")
    waiting = team.trace("t")
    team.resume("t", {run.pending[0].id: approve()}, by="manager")
    return waiting, team.trace("t"), model.requests


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def lines(page):
    return page.locator("#events .entry b")


async def test_lanes_usage_and_the_path_taken(show, desk):
    page = await show(trace := desk[1])
    assert await texts(page, ".lane .label") == ["user", "triage", "claims", "depotAny kettles?"]
    for row, (agent, used) in enumerate(trace.usage.by_agent.items(), 1):
        cells = await texts(page, f"#agents tbody tr:nth-child({row}) > *")
        assert [cells[0].split()[0], *cells[1:5]] == [
            agent,
            str(used.calls),
            f"{used.input_tokens:,}",
            f"{used.output_tokens}",
            f"${used.cost:.4f}",
        ]
    assert await texts(page, "#graph [data-times='1'] title") == [
        "triage hands off to claims",
        "claims delegates to depot",
    ]
    assert await texts(page, "#graph [data-times='0'] title") == ["triage hands off to sales"]


async def test_each_model_call_shows_the_request_that_was_sent(show, desk):
    page = await show(desk[1])
    for event, request in zip(desk[1].of(ModelCall), desk[2], strict=True):
        await page.dispatch_event(f".mark[data-card='{event.id}']", "click")
        assert await texts(page, ".prompt .role b") == [message["role"] for message in request.messages]
        assert await texts(page, ".prompt .message > .words") == [
            m["content"] for m in request.messages if m["content"]
        ]
        assert await texts(page, ".tools summary") == request.tools
    assert await texts(page, ".messages .words") == ["It is refunded."]


async def test_a_handoff_an_approval_and_an_artifact(show, desk):
    page = await show(desk[1])
    await page.click(".mark.handoff")
    assert "My kettle leaks" in (crossed := await page.inner_text("aside .messages"))
    assert "4111" not in crossed
    await expect(page.locator("aside .omitted")).to_contain_text("4111 1111")
    await page.click(".mark.pause")
    await expect(page.locator("aside")).to_contain_text("approved by manager")
    await page.click("#artifacts button")
    await expect(page.locator("aside .text")).to_contain_text("Refund it.")
    await page.click("aside .links:has-text('Written by') button")
    await expect(page.locator("aside h2")).to_have_text("write_artifact")
    await page.reload()
    await expect(page.locator("aside h2")).to_have_text("write_artifact")


async def test_search_filters_and_keys(show, desk):
    page = await show(desk[1])
    await page.keyboard.type("/4111")
    await expect(lines(page)).to_have_text(["card_number", "Handoff to claims"])
    await page.check("#prompts")
    await expect(page.locator("#events .agent")).to_have_text(["triage"] * 3)
    await page.keyboard.press("Escape")
    await page.click(".chip.tool")
    await expect(lines(page)).to_have_text(["card_number", "stock", "write_artifact", "refund"])
    await page.click("#agents [data-member=claims]")
    await page.keyboard.type("jjj")
    await expect(page.locator("aside h2")).to_have_text("refund")
    await page.keyboard.type("k++")
    await expect(page.locator(".mark.selected")).to_have_attribute("title", re.compile("^write_artifact"))
    await expect(page.locator(".mark.selected")).to_be_in_viewport()
    await page.keyboard.press("Escape")
    await page.click(".chip.trouble")
    await expect(lines(page).first).to_have_text("Model call")
    await expect(lines(page).nth(1)).to_have_text("Retry (model)")


async def test_a_limit_and_findings_lead_to_their_events(show):
    team, _ = scripted(Agent("a", tools=[stock]), lambda _: call("stock", item="tea"), limits=Limits(calls=3))
    await team.arun("Go", thread="t")
    page = await show(trace := team.trace("t"))
    await expect(page.locator(".notice")).to_contain_text("calls=3")
    await expect(lines(page).last).to_have_text("Limit reached (calls)")
    await expect(page.locator("#findings .summary")).to_have_text([finding.text for finding in trace.findings])
    await page.click("#findings button")
    await page.click("aside .links button")
    await expect(page.locator(".mark.selected.flagged")).to_have_attribute("data-card", trace.findings[0].events[0])


async def test_hostile_text_stays_text_and_no_picture_is_fetched(show, closed_port):
    url = f"http://127.0.0.1:{closed_port}/x.png"
    text = f"</script></title><!--<script>document.write(1)</script><img src='{url}'>{{{{7*7}}}}&amp;\"\u202e\x1b"
    shown = text[:-2] + r"\u202e\x1b"
    worker = Agent("depot", f"depot {text}", description=text, tools=[stock])
    script = by_agent(lead=then(call("delegate_to_depot", task=text), text), depot=then(call("stock", item=text), text))
    team, _ = scripted(Agent("lead", "lead", workers=[worker]), script)
    pictures = [{"type": "image_url", "image_url": {"url": source}} for source in (url, PIXEL)]
    await team.arun([{"type": "text", "text": text}, *pictures], thread=text[:-2], user=text[:-2])
    page = await show(trace := team.trace(text[:-2]))
    await expect(page.locator("h1")).to_have_text(text[:-2])
    for _ in trace.events:
        await page.keyboard.press("j")
        assert shown in await page.text_content("aside")
    await expect(page.locator("aside .from-user .json")).to_contain_text(url)
    assert await page.eval_on_selector_all("img", "all => all.map(i => i.src)") == [PIXEL]
    assert await page.locator("script").count() == 2


async def test_running_crashed_waiting_and_empty_threads(show, desk, sqlite_url):
    team, _ = scripted(Agent("a"), Reply("Never sent.", delay=600))
    async with team.astream("Go", thread="t"):
        await asyncio.to_thread(processes.until, lambda: team.threads() and team.trace("t").events)
        page = await show(team.trace("t"))
    await expect(page.locator(".notice")).to_contain_text("still at work")
    await expect(page.locator("#events .model .status")).to_have_text("running")
    assert re.fullmatch(r"1 ~[\d,]+ unknown", " ".join((await texts(page, ".totals dd"))[1:]))

    with processes.child(processes.run_gated, sqlite_url, "pay"):
        processes.until(Path("held").exists)
    with SQLCheckpointer(sqlite_url) as saver:
        await show(read_trace(saver, "t"))
    await expect(page.locator(".notice.bad")).to_contain_text("process died")
    await expect(page.locator("#events .tool .status")).to_have_text("unknown")
    await expect(page.locator("#graph svg")).to_be_visible()

    await show(desk[0])
    await expect(page.locator(".waited")).to_have_text("waiting")
    await show(Trace(thread="empty"))
    await expect(page.locator("#count")).to_have_text("0")


def long_thread(turns):
    """Each call sees all the messages before it, and a day passes between two runs."""
    pool = [Message(("user", "assistant")[n % 2], f"Message {n}. " + "More words. " * 20) for n in range(2 * turns)]
    times = [START + timedelta(days=n) for n in range(turns)]
    runs = [
        TracedRun(id=f"run{n}", input=pool[2 * n].text, at=at, status="done", stretches=(Stretch(at, 2, "done"),))
        for n, at in enumerate(times)
    ]
    calls = [
        ModelCall(
            id=f"call{n}", run=f"run{n}", agent="a", at=at, seconds=2, model="m",
            prompt=Messages(pool, (range(2 * n + 1),)), reply=pool[2 * n + 1],
        )
        for n, at in enumerate(times)
    ]  # fmt: skip
    return Trace(thread="long", runs=tuple(runs), events=tuple(calls), messages=pool)


def many_workers(count):
    events = []
    for n in range(count):
        common = {"run": "run", "agent": "worker", "at": START + timedelta(seconds=n), "seconds": 1}
        events.append(Task(id=f"task{n}", caller="lead", input=f"Job {n}.", **common))
        events += [
            ToolCall(id=f"tool{n}-{i}", task=f"task{n}", tool="look", result=f"{n}/{i}", **common) for i in range(4)
        ]
    return Trace(thread="wide", events=tuple(events))


async def test_waits_do_not_squash_the_work(show):
    page = await show(long_thread(3))
    await expect(page.locator(".waited")).to_have_text(["23 h 59 min"] * 2)
    widths = await page.eval_on_selector_all("#ticks, .mark.model", "all => all.map(e => e.offsetWidth)")
    assert sum(widths[1:]) > 0.8 * widths[0]


async def test_5000_events_in_a_long_thread_and_among_1000_workers(show):
    page = await show(long_thread(2500))
    html = Path("page.html").read_text()
    assert (html.count("Message 7. "), html.count("Message 8. ")) == (1, 1)
    assert len(html) < 11 * len(long_thread(250).html())
    assert await page.locator("body *").count() < 2000
    await page.press("#events", "End")
    await expect(page.locator(".prompt h3")).to_have_text("Saw4,999")
    await page.click(".prompt .more")
    await expect(page.locator(".prompt .message")).to_have_count(92)
    await page.fill("#search", "message 1234. (")
    await expect(page.locator("#count")).to_have_text("0 of 5,000")
    await page.fill("#search", "message 1234.")
    await page.click("text=Show only matches (1)")
    await expect(page.locator(".prompt mark")).to_have_text("Message 1234.")

    await show(many_workers(1000))
    await expect(page.locator("#count")).to_have_text("5,000")
    await page.press("#events", "End")
    await expect(page.locator(".mark.selected")).to_be_in_viewport()
    assert await page.locator("body *").count() < 1000
    await page.fill("#search", "777/3")
    await expect(page.locator(".lane .label")).to_have_text("workerJob 777.")


async def test_in_a_notebook_it_is_kept_apart_and_fits_a_narrow_dark_screen(show, desk):
    class Notebook:
        def save(path):
            style = "<style>body { width: 400px } h1 { display: none }</style>"
            path.write_text(style + desk[1]._repr_html_() * 2, encoding="utf-8")

    page = await show(Notebook)
    first, second = page.frames[1:]
    await expect(first.locator("h1")).to_be_visible()
    assert await first.evaluate("[origin, document.documentElement.scrollWidth <= innerWidth]") == ["null", True]
    await first.click(".mark.handoff")
    await expect(first.locator("aside h2")).to_be_visible()
    await expect(second.locator("aside")).to_be_hidden()
    await second.click("#theme")
    await expect(second.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
