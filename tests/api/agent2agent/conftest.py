import os

# The SDK warns at import unless its deprecated tracing is off, and the tests import it before teamgraph.a2a does.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
