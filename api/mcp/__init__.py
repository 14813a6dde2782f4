"""Tools from MCP servers, as ordinary teamgraph tools."""

import warnings

from teamgraph.state.errors import needing_extra

with needing_extra("mcp", "MCP"), warnings.catch_warnings():
    import langchain_core  # noqa: F401  # first, since it turns its beta warnings on

    warnings.filterwarnings("ignore", "`langchain.mcp` is in beta")  # nothing of it is in our API
    from teamgraph.mcp.servers import HttpServer, Server, StdioServer

__all__ = ["HttpServer", "Server", "StdioServer"]
