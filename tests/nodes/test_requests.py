"""Each message is converted once, yet every request is the one that stock ChatOpenAI sends for the stored log."""

import asyncio
import json
from contextlib import nullcontext
from threading import Barrier

import httpx2
import openai
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_openai import ChatOpenAI
from pydantic import model_validator

from support.talk import streamed, transcript
from teamgraph import Agent, Context, Guardrails, Team, TeamState, approve, tool
from teamgraph.testing import Endpoint, Reply, ScriptedModel, call


def remove(path: str) -> str:
    """Remove a file."""
    return f"removed {path}"


TIDY = Agent("tidy", "Tidy.", tools=[remove])


class Wire:
    """A client that notes what is sent. With `body`, it also answers."""

    def __init__(self, body=None, **headers):
        self.sent, answer = [], httpx2.MockTransport(lambda _: httpx2.Response(200, text=body, headers=headers))
        self.client = httpx2.AsyncClient(
            event_hooks={"request": [self._note]}, transport=answer if body else None, headers={"Connection": "close"}
        )

    async def _note(self, request):
        headers = {k: v for k, v in request.headers.items() if k not in ("content-length", "x-stainless-raw-response")}
        self.sent.append((str(request.url), headers, json.loads(request.content)))
        request.url = request.url.copy_with(query=None)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0, "extra_body": {"top_k": 3}, "stop": ["END"]},
        {"name": "o3", "reasoning_effort": "low", "organization": "shop", "default_query": {"v": "1"}},
        {"model_kwargs": {"extra_headers": {"X-Desk": "a"}, "extra_query": {"b": "c"}, "user": "u"}},
        {"include_response_headers": True},
        {"extra_body": {"max_completion_tokens": openai.omit}, "model_kwargs": {"user": openai.NOT_GIVEN}},
    ],
)
async def test_requests_equal_those_of_stock_chat_openai(options, stream):
    wire, options = Wire(), options | {"max_tokens": 500, "max_retries": 0, "stream_usage": True}
    with Endpoint(*[call("remove", path="é\n"), "Done."] * 3, "Done.") as endpoint:
        stock = endpoint.model(**options, http_async_client=wire.client)
        team = Team(TIDY, model=stock)
        for _ in range(3):
            if stream:
                async with team.astream("Go", thread="t") as events:
                    assert [event async for event in events]
            else:
                await team.arun("Go", thread="t")
        ours, log = wire.sent[-1], [("system", "Tidy."), *team.get("t").messages[:-1]]
        assert type(stock) is ChatOpenAI
        bound = stock.bind_tools(ours[2]["tools"])
        assert [chunk async for chunk in bound.astream(log)] if stream else await bound.ainvoke(log)
    assert len(ours[2]["messages"]) == 12
    assert ours == wire.sent[-1]


def test_callbacks_see_the_real_messages():
    seen = []

    class Watcher(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **_):
            seen.append([message.content for message in messages[0]])

    with Endpoint("One.", "Two.") as endpoint:
        team = Team(TIDY, model=endpoint.model(callbacks=[Watcher()]))
        team.run("First", thread="t")
        team.run("Second", thread="t")
    assert seen == [["Tidy.", "First"], ["Tidy.", "First", "One.", "Second"]]


def test_a_stream_may_leave_out_its_indexes_and_its_last_delta():
    opening = {"id": "1", "function": {"name": "remove", "arguments": '{"path":'}}
    choices = [
        {"delta": {"role": "assistant", "tool_calls": [opening]}},
        {"delta": {"tool_calls": [{"function": {"arguments": '"a"}'}}]}},
        {"delta": {}, "finish_reason": "tool_calls"},
        {},
    ]
    wire = Wire("".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices))
    model = ChatOpenAI(model="m", api_key="unused", http_async_client=wire.client)
    _, run = streamed(Team(Agent("tidy", tools=[tool(approval=True)(remove)]), model=model), "Go")
    assert [item.args for item in run.pending] == [{"path": "a"}]


@pytest.mark.parametrize(("stream", "opening"), [(False, ""), (False, "\ufeff"), (True, "data: ")])
def test_a_reply_is_utf_8_whatever_its_label_and_its_counts_may_be_floats_or_text(stream, opening):
    said = {"role": "assistant", "content": "Café"}
    usage = {"prompt_tokens": 7.0, "completion_tokens": "2", "prompt_tokens_details": {"cached_tokens": "1"}}
    body = {"choices": [{"message": said, "delta": said, "finish_reason": "stop"}], "usage": usage}
    wire = Wire(f"{opening}{json.dumps(body, ensure_ascii=False)}\n\n", **{"Content-Type": "text/x; charset=latin-1"})
    team = Team(Agent("a"), model=ChatOpenAI(model="gpt-4o", api_key="unused", http_async_client=wire.client))
    run = streamed(team, "Go")[1] if stream else team.run("Go")
    assert (run.output, run.usage.tokens, run.usage.estimated) == ("Café", 9, False)


def scribble(messages):
    for message in messages:
        message.content = "scribbled"
        for made in getattr(message, "tool_calls", ()):
            made["args"]["path"] = "scribbled"


def test_editing_what_was_handed_out_changes_neither_a_prompt_nor_the_log():
    @tool(approval=True)
    def remove(path: str, context: Context) -> str:
        scribble(context.state.messages)
        return f"removed {path}"

    model = ScriptedModel(*[call("remove", path="a"), "Done."] * 3)
    team = Team(Agent("tidy", tools=[remove]), model=model)
    for _ in range(3):
        waiting = team.run("Go", thread="t")
        scribble(waiting.messages)
        waiting.pending[0].args["path"] = "scribbled"
        run = team.resume("t", {waiting.pending[0].id: approve()})
        said = transcript(run)
        scribble(run.messages)
    assert said == transcript(team.get("t"))
    assert said == ["user: Go", "tidy: remove(path='a')", "<remove>: removed a", "tidy: Done."] * 3
    assert not [request for request in model.requests if "scribbled" in str(request.body)]


def test_a_models_callback_edits_only_the_request_that_it_is_called_for():
    class Scribbler(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **_):
            if len(messages[0]) == 8:
                scribble(messages[0])

    model = ScriptedModel(*[call("remove", path="a"), "Done."] * 3, callbacks=[Scribbler()])
    team = Team(TIDY, model=model)
    for _ in range(3):
        run = team.run("Go", thread="t")
    assert ["scribbled" in str(request.body) for request in model.requests] == [False] * 3 + [True] + [False] * 2
    assert "scribbled" not in str(run.messages)


async def test_editing_an_event_changes_neither_the_call_nor_the_log():
    team = Team(TIDY, model=ScriptedModel(call("remove", path="a"), "Done."))
    async with team.astream("Go") as events:
        async for event in events:
            getattr(event, "args", {})["path"] = "scribbled"
    assert transcript(events.run)[1:3] == ["tidy: remove(path='a')", "<remove>: removed a"]


def test_a_guardrail_and_a_validator_edit_only_their_own_copies():
    class Scribbling(TeamState):
        turn: int = 0

        @model_validator(mode="after")
        def edit(self):
            scribble(self.messages)
            return self

    model = ScriptedModel(*[call("remove", path="a"), "Done."] * 2)
    guardrails = Guardrails(tool_call=lambda made: made.args.update(path="scribbled"))
    team = Team(TIDY, model=model, state=Scribbling, guardrails=guardrails)
    for turn in range(2):
        team.run("Go", thread="t", state={"turn": turn})
    assert not [request for request in model.requests if "scribbled" in str(request.body)]


def test_a_caller_and_a_tool_may_use_their_blocks_again():
    blocks = [{"type": "image_url", "image_url": {"url": "data:0"}}]

    def photo(number: int) -> list:
        blocks[0]["image_url"]["url"] = f"data:{number}"
        return blocks

    model = ScriptedModel(call("photo", number=1), call("photo", number=2), "Done.")
    run = Team(Agent("a", tools=[photo]), model=model).run(blocks)
    assert [message.content[0]["image_url"]["url"] for message in run.messages[::2]] == ["data:0", "data:1", "data:2"]


def test_a_prompt_follows_the_database_and_not_what_this_process_remembers(db_url):
    model = ScriptedModel(lambda request: ">".join(m["content"] for m in request.messages if m["role"] == "user"))
    here, there = (Team(Agent("echo"), model=model, db=db_url) for _ in range(2))
    for team, text in (here, "a"), (here, "b"), (there, "c"):
        team.run(text, thread="t")
    assert here.run("d", thread="t").output == "a>b>c>d"
    there.delete("t")
    for text in "wxyz":
        there.run(text, thread="t")
    assert here.run("e", thread="t").output == "w>x>y>z>e"


def test_many_calls_are_in_flight_at_once_on_one_event_loop_after_another():
    together = Barrier(50, timeout=60)

    def echo(request):
        together.wait()
        return request.last

    async def crowd(team):
        return [run.output for run in await asyncio.gather(*(team.arun(str(number)) for number in range(50)))]

    with Endpoint(echo) as endpoint:
        team = Team(Agent("echo"), model=endpoint.model())
        assert [asyncio.run(crowd(team)) for _ in range(2)] == [list(map(str, range(50)))] * 2


@pytest.mark.parametrize("where", ["model", "binding", "program"])
def test_no_way_of_attaching_a_callback_is_passed_over(where):
    with get_usage_metadata_callback() if where == "program" else nullcontext(UsageMetadataCallbackHandler()) as seen:
        with Endpoint(Reply("Hello.", usage=(7, 2))) as endpoint:
            model = endpoint.model(callbacks=[seen] if where == "model" else None)
            Team(TIDY, model=model.with_config(callbacks=[seen]) if where == "binding" else model).run("Hi")
        assert seen.usage_metadata["scripted"]["total_tokens"] == 9


def test_a_models_cache_and_rate_limiter_are_not_passed_over():
    class Counting(InMemoryRateLimiter):
        asked = 0

        async def aacquire(self, *, blocking=True):
            self.asked += 1

    with Endpoint("Cached.", "Paced.") as endpoint:
        cached = Team(TIDY, model=endpoint.model(cache=InMemoryCache()))
        assert [cached.run("Hi").output for _ in range(2)] == ["Cached."] * 2
        Team(TIDY, model=endpoint.model(rate_limiter=(limiter := Counting()))).run("Hi")
    assert limiter.asked == 1
