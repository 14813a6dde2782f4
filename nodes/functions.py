"""Calls users' functions, sync or async, without blocking the event loop."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import Context as Variables
from contextvars import copy_context
from functools import partial
from secrets import token_hex
from threading import Thread
from types import SimpleNamespace
from typing import Any, TypeAlias, get_args, get_origin, get_type_hints

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver

from teamgraph.nodes.context import Context

Outcome: TypeAlias = tuple[Any, BaseException | None]


class Died(Exception):
    """A function ended by something that is no ordinary exception, such as `SystemExit`."""


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return await Invocation(function, args, kwargs).result()


class Invocation:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._call = partial(function, *args, **kwargs)
        self._is_async = inspect.iscoroutinefunction(function)
        self.in_thread: Future[Outcome] = Future()
        """Set when a sync function ends, even if nobody waits for it any more."""

    async def result(self) -> Any:
        if self._is_async:
            return await _apart(self._call)
        self.in_thread.set_running_or_notify_cancel()
        # A thread of its own, and a daemon: a hung tool must block neither other tools nor the program's exit.
        Thread(target=_outside_the_graph().run, args=(self._work,), name="teamgraph-tool", daemon=True).start()
        value, error = await asyncio.wrap_future(self.in_thread)
        if error:
            raise error
        return await _apart(lambda: value) if inspect.isawaitable(value) else value

    def _work(self) -> None:
        outcome: Outcome
        try:
            outcome = self._call(), None
        except Exception as error:
            outcome = None, error
        except BaseException as error:
            outcome = None, Died(repr(error))
        self.in_thread.set_result(outcome)


async def _apart(work: Callable[[], Awaitable[Any]]) -> Any:
    """In a task of its own, so that what it cancels, as a `TaskGroup` does, is not mistaken for a stopped run."""

    async def contained() -> Any:
        try:
            return await work()
        except SystemExit as error:  # it would end the event loop, and every run on it
            raise Died(repr(error)) from error

    return await asyncio.create_task(contained(), context=_outside_the_graph())


def _outside_the_graph() -> Variables:
    """Else a graph that the function invokes would be our subgraph, and might resume another call's checkpoint."""
    variables = copy_context()
    if (config := var_child_runnable_config.get()) and "checkpoint_ns" in (where := config.get("configurable", {})):
        kept = {k: v for k, v in where.items() if not (isinstance(v, BaseCheckpointSaver) or k.endswith("durability"))}
        kept["checkpoint_ns"] += f"|call:{token_hex(8)}"
        variables.run(var_child_runnable_config.set, {**config, "configurable": kept})
    return variables


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The name of the parameter that is annotated as `Context`."""
    parameters = open_parameters(function)
    return next((parameter.name for parameter in parameters if _is_context(parameter.annotation, function)), None)


def declared_types(function: Callable[..., Any]) -> tuple[Any, Any]:
    """The types of a function's input and of its result, or Any where it does not say."""

    def declared(annotation: Any) -> Any:
        try:
            return Any if annotation is inspect.Signature.empty else resolve(annotation, function)
        except NameError:
            return Any

    try:
        signature, context = inspect.signature(function), context_parameter(function)
    except (TypeError, ValueError):  # a LangChain tool or a built-in
        return Any, Any
    inputs = [parameter.annotation for parameter in open_parameters(function) if parameter.name != context]
    return declared(inputs[0]) if inputs else Any, declared(signature.return_annotation)


def takes_one(function: Any) -> bool:
    """Whether it can be called with one argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return True


def name_of(function: Any) -> str:
    inner = function.func if isinstance(function, partial) else function
    return str(getattr(inner, "__name__", type(inner).__name__))


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that a `partial` has bound: they are the programmer's, and may be secret."""
    bound = function.keywords if isinstance(function, partial) else ()
    return [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in bound]


def overrides(instance: Any, base: type, method: str) -> bool:
    """LangChain runs a class's sync method on a small shared pool, unless the class has an async one of its own."""
    return getattr(type(instance), method) is not getattr(base, method)


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """An annotation with the names that were written as strings looked up."""
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    names = getattr(inner, "__globals__", None) or getattr(type(inner).__call__, "__globals__", {})
    enclosing, frame = getattr(inner, "__qualname__", "").rpartition(".<locals>.")[0], inspect.currentframe()
    while enclosing and frame and frame.f_code.co_qualname != enclosing:
        frame = frame.f_back
    local = dict(frame.f_locals) if enclosing and frame else {}
    return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, local, include_extras=True)["it"]


def _is_context(annotation: Any, function: Callable[..., Any]) -> bool:
    try:
        annotation = resolve(annotation, function)
    except NameError:  # its type arguments may be imported for the type checker alone
        return get_origin(annotation) is Context or bool(re.match(r"(teamgraph\.)?Context\b", str(annotation)))
    return any((get_origin(option) or option) is Context for option in (annotation, *get_args(annotation)))
