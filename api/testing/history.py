"""The rules that providers hold a chat request to, each as strictly as the strictest of them."""

import json
import re
from typing import Any

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def problem_with(body: dict[str, Any]) -> str | None:
    messages = body.get("messages")
    if not (isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages)):
        return "there are no messages"
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    if len(set(tools)) < len(tools) or not all(map(NAME.fullmatch, tools)) or body.get("tools") == []:
        return f"the tools' names must be distinct and usable: {tools}"
    used: set[str] = set()
    waiting: list[str] = []
    for index, message in enumerate(messages):
        if problem := _problem_with_message(message, index) or _problem_with_calls(message, used, waiting):
            return f"messages[{index}] {problem}"
    if waiting:
        return f"the calls {waiting} have no results"
    return None if messages[-1]["role"] in ("user", "tool") else "the last message is not from the user or a tool"


def _problem_with_message(message: dict[str, Any], index: int) -> str | None:
    role, content = message.get("role"), message.get("content")
    if role not in ("user", "assistant", "tool") and not (index == 0 and role in ("system", "developer")):
        return f"cannot have the role {role!r}"
    if not (content.strip() if isinstance(content, str) else content) and not message.get("tool_calls"):
        return "is empty"
    if "name" in message and not NAME.fullmatch(str(message["name"])):
        return f"has the unusable name {message['name']!r}"
    return None


def _problem_with_calls(message: dict[str, Any], used: set[str], waiting: list[str]) -> str | None:
    if message["role"] == "tool":
        if message.get("tool_call_id") not in waiting:
            return "is a result for no open call"
        waiting.remove(message["tool_call_id"])
    elif waiting:
        return f"comes before the results of {waiting}"
    for call in message.get("tool_calls") or ():
        if not call.get("id") or call["id"] in used:
            return f"has a missing or reused call id {call.get('id')!r}"
        if not NAME.fullmatch(call["function"]["name"]) or not is_json_object(call["function"]["arguments"]):
            return f"has the malformed call {call['function']}"
        used.add(call["id"])
        waiting.append(call["id"])
    return None


def is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
