"""All SQL: the saver, the lease, the journal and the ledger. The saver suits any LangGraph graph."""

from teamgraph.checkpoints.saver import SQLCheckpointer

__all__ = ["SQLCheckpointer"]
