"""What happens in one step: a model call, tool calls, a handoff or a delegated task."""
