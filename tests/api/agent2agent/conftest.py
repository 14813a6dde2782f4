# The SDK warns of its deprecated tracing when it is first imported, unless teamgraph does that.
import teamgraph.a2a  # noqa: F401
