"""Runs a team on any number of worker processes, with DBOS as the queue. See docs/deployment.md."""

from teamgraph.checkpoints.submissions import UnknownSubmission
from teamgraph.fleet.submission import Submission
from teamgraph.fleet.worker import work

__all__ = ["Submission", "UnknownSubmission", "work"]
