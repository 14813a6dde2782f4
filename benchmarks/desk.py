"""The desk of the peers' benchmark, in which order 0 needs an approval. The CLI loads it from here."""

from peers.workload import INSTRUCTIONS, MODEL, SPECIALISTS, lookup

from teamgraph import Agent, Team, tool

GATED = 0


def desk(db=None, *, memory=None, **options):
    gated = tool(approval=lambda order: order == GATED)(lookup)
    agents = [
        Agent(
            name,
            text,
            tools=[gated] * (name in SPECIALISTS),
            handoffs=[other for other in INSTRUCTIONS if other != name],
            memory=memory,
        )
        for name, text in INSTRUCTIONS.items()
    ]
    return Team(*agents, model=MODEL, db=db, **options)
