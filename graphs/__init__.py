"""Wiring: turns a team's members into LangGraph graphs."""
