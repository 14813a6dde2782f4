"""Runs one contender in its own environment. Each line of input is an order, and each line of output its cost.

The CPU time is that of all the process's threads since the last reply, so work put off until later is counted too.
"""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack
from functools import cache
from importlib import import_module

from workload import ANSWER, GREETING, question


class Orders:
    def __init__(self, loop, opened):
        self._loop, self._opened, self._async_desks = loop, opened, {}

    def load(self, module):
        self._contender = import_module(f"contenders.{module}")
        self._desk = cache(lambda db: self._opened.enter_context(self._contender.desk(db)))

    def open(self, db):
        self._desk(db)

    def turn(self, db, thread, number):
        check([self._desk(db).turn(thread, question(number))], 1)

    def seed(self, db, thread, turns):
        self._desk(db).seed(thread, turns)

    def turns_at_once(self, db, threads, number, one_in=1):
        """One thread in so many asks its question, and the others only greet."""
        texts = [GREETING if index % one_in else question(number) for index in range(len(threads))]

        async def converse():
            if db not in self._async_desks:
                self._async_desks[db] = await self._opened.enter_async_context(self._contender.async_desk(db))
            return await asyncio.gather(*map(self._async_desks[db].aturn, threads, texts))

        check(self._loop.run(converse()), len(threads))

    def open_fan_out(self, db):
        self._fan_out = self._loop.run(self._opened.enter_async_context(self._contender.fan_out(db)))

    def fan_out(self, workers):
        check(self._loop.run(self._fan_out([question(number) for number in range(workers)])), workers)


def check(answers, wanted):
    if answers != [ANSWER] * wanted:
        raise RuntimeError(f"Expected {wanted} scripted answers, and got {answers!r:.300}")


def main():
    replies, sys.stdout = sys.stdout, sys.stderr
    with asyncio.Runner() as loop:
        orders, clock = Orders(loop, opened := AsyncExitStack()), 0
        try:
            for name, arguments in map(json.loads, sys.stdin):
                began = time.perf_counter()
                getattr(orders, name)(*arguments)
                wall, before, clock = time.perf_counter() - began, clock, time.process_time()
                print(json.dumps({"cpu": clock - before, "wall": wall}), file=replies, flush=True)
        finally:
            loop.run(opened.aclose())


if __name__ == "__main__":
    main()
