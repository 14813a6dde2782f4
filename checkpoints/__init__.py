"""All SQL: the saver, the store, the lease, the journal and the ledger. The first two suit any LangGraph graph."""

from teamgraph.checkpoints.saver import SQLCheckpointer
from teamgraph.checkpoints.store import SQLStore

__all__ = ["SQLCheckpointer", "SQLStore"]
