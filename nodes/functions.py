"""Calls users' functions, sync or async, without blocking the event loop."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import Any, TypeAlias, get_args, get_origin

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
        Thread(target=copy_context().run, args=(self._work,), name="teamgraph-tool", daemon=True).start()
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

    return await asyncio.create_task(contained())


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The name of the parameter that is annotated as `Context`."""
    parameters = inspect.signature(function).parameters.values()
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
    inputs = [parameter.annotation for parameter in signature.parameters.values() if parameter.name != context]
    return declared(inputs[0]) if inputs else Any, declared(signature.return_annotation)


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """An annotation as an object, if it was written as a string."""
    if not isinstance(annotation, str):
        return annotation
    return eval(annotation, getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {}))


def _is_context(annotation: Any, function: Callable[..., Any]) -> bool:
    try:
        annotation = resolve(annotation, function)
    except NameError:  # its type arguments may be imported for the type checker alone
        return bool(re.match(r"(teamgraph\.)?Context\b", annotation))
    return any((get_origin(option) or option) is Context for option in (annotation, *get_args(annotation)))
