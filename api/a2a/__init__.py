"""The A2A protocol: serve a team to other agents, and make a remote agent a member. See docs/a2a.md."""

import os
import warnings

from teamgraph.state.errors import needing_extra

with needing_extra("a2a", "A2A"), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Legacy A2A tracing is deprecated")
    from a2a.utils import telemetry

    from teamgraph.a2a.app import create_app
    from teamgraph.a2a.client import RemoteAgent
    from teamgraph.a2a.gate import bearer_tokens

if telemetry.ENABLED_ENV_VAR not in os.environ:
    telemetry.disable_tracing()  # it would put a span around each of the SDK's methods

__all__ = ["RemoteAgent", "bearer_tokens", "create_app"]
