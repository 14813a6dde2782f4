"""The typed state that a team shares."""

from typing import Annotated

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ConfigDict, SkipValidation


class TeamState(BaseModel):
    """Subclass this to add fields, each with a default.

    `Annotated[list[str], operator.add]` gives a field a reducer, as in LangGraph. An instance is a read-only
    snapshot: tools change the state with `Context.update`.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True)

    messages: Annotated[list[BaseMessage], SkipValidation] = []
    """The log of the conversation or, inside a worker, of its task."""
    agent: str = ""
    """Who has control."""
