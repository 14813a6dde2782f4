"""Test a team with no provider: scripted replies, a strict endpoint, recordings, and a crash at every commit."""

from teamgraph.testing.crashes import CrashReport, crash_everywhere
from teamgraph.testing.endpoint import Endpoint
from teamgraph.testing.model import ScriptedModel
from teamgraph.testing.recording import record, replay
from teamgraph.testing.script import Fault, Reply, Request, ScriptError, call

__all__ = [
    "CrashReport",
    "Endpoint",
    "Fault",
    "Reply",
    "Request",
    "ScriptError",
    "ScriptedModel",
    "call",
    "crash_everywhere",
    "record",
    "replay",
]
