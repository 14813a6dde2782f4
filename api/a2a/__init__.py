"""The A2A protocol: serve a team to other agents, and make a remote agent a member. See docs/a2a.md."""

import os

from teamgraph.state.errors import needing_extra

# The SDK's own tracing is deprecated. Left on, it warns at import and puts a span around each of its methods.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

with needing_extra("a2a", "A2A"):
    from teamgraph.a2a.app import create_app
    from teamgraph.a2a.client import RemoteAgent
    from teamgraph.a2a.gate import bearer_tokens

__all__ = ["RemoteAgent", "bearer_tokens", "create_app"]
