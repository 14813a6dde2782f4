"""Prompt tokens over a chain of five tool-heavy handoffs: briefs, the full trace, and langgraph-swarm.

Each of six agents makes four lookups of about 2 KB, each hiding one fact, and hands on. The replies are scripted and
the endpoint counts four characters as a token, so the figures are exact and say nothing about answers.
"""

import random
import re

from langchain.agents import create_agent
from langgraph_swarm import create_handoff_tool, create_swarm
from plumbing import print_row, print_table

from teamgraph import Agent, Brief, Handoff, Team
from teamgraph.testing import Endpoint, call

NAMES = [f"agent{n}" for n in range(6)]
LOOKUPS = 4
RECORDS = [f"{name}-{n}" for name in NAMES for n in range(LOOKUPS)]
FACTS = {record: f"The code of {record} is {random.Random(record).randrange(10**6)}." for record in RECORDS}
REQUEST = "Collect the code of every record."


def lookup(record: str) -> str:
    """Look up a record."""
    words = random.Random(record).choices(["invoice", "shipment", "customer", "pending", "warehouse", "note"], k=230)
    return " ".join([*words[:150], FACTS[record], *words[150:]])


def script():
    """The same moves for every library. A brief carries on all the facts that its writer has seen."""
    moves = iter([(name, step) for name in NAMES for step in range(LOOKUPS + 1)])

    def reply(request):
        name, step = next(moves)
        if step < LOOKUPS:
            return call("lookup", record=f"{name}-{step}")
        facts = list(dict.fromkeys(re.findall(r"The code of \S+ is \d+\.", str(request.messages))))
        if name == NAMES[-1]:
            return " ".join(facts)
        [transfer] = [tool["function"] for tool in request.body["tools"] if "transfer" in tool["function"]["name"]]
        is_brief = "done" in transfer["parameters"]["properties"]
        return call(transfer["name"], **({"done": facts, "open": [REQUEST]} if is_brief else {}))

    return reply


def ours(view):
    def run(model):
        agents = []
        for name in reversed(NAMES):
            agents.append(
                Agent(name, f"You are {name}.", tools=[lookup], handoffs=[Handoff(a, view=view) for a in agents[-1:]])
            )
        return Team(agents[-1], model=model, db="sqlite://").run(REQUEST).output

    return run


def swarm(model):
    agents = [
        create_agent(
            model,
            [lookup, *(create_handoff_tool(agent_name=after) for after in NAMES[n + 1 : n + 2])],
            system_prompt=f"You are {name}.",
            name=name,
        )
        for n, name in enumerate(NAMES)
    ]
    graph = create_swarm(agents, default_active_agent=NAMES[0]).compile()
    return graph.invoke({"messages": [("user", REQUEST)]})["messages"][-1].text


def main():
    tokens = "Prompt tokens", "Of langgraph-swarm's", "Reply tokens"
    print_table(["Library", "Model calls", *tokens, "Facts in the answer"])
    baseline = None
    for label, run in (
        ("langgraph-swarm", swarm),
        ("teamgraph, full trace", ours(None)),
        ("teamgraph, briefs", ours(Brief)),
    ):
        with Endpoint(script()) as endpoint:
            answer = run(endpoint.model())
        counted, found = endpoint.script, sum(fact in answer for fact in FACTS.values())
        baseline = baseline or counted.input_tokens
        tokens = counted.input_tokens, f"{counted.input_tokens / baseline:.0%}", counted.output_tokens
        print_row(label, counted.calls, *tokens, f"{found} of {len(FACTS)}")


if __name__ == "__main__":
    main()
