"""Times calls and whole commands for features.py."""

import resource
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from statistics import median

TEAMGRAPH = sys.executable, "-m", "teamgraph"


class Stopwatch:
    """Keeps each feature's milliseconds on one database, in the order of the sizes."""

    def __init__(self, clock, db):
        self.clock, self.db, self.figures = clock, db, defaultdict(list)

    def time(self, feature, work, prepare=None, tries=3):
        """`prepare` runs before each try, untimed, and `work` gets its result."""
        samples = []
        for _ in range(tries):
            given = [prepare()] if prepare else []
            began = self.clock()
            work(*given)
            samples.append(1000 * (self.clock() - began))
        self.figures[feature].append(median(samples))

    def time_command(self, command, *arguments, typed=None):
        def run():
            line = [*TEAMGRAPH, *command.split(), *arguments, "--db", self.db]
            subprocess.run(line, input=typed, stdout=subprocess.DEVNULL, text=True, check=True)

        self.time(f"`teamgraph {command}`, from start to exit", run, tries=1)

    @contextmanager
    def server(self, *words):
        """Runs a command until the block ends. Gives the first line that it prints, which says that it is ready."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([*TEAMGRAPH, *words, "--db", self.db], **pipes) as process:
            try:
                if not (line := process.stdout.readline()).startswith("Serving"):
                    raise RuntimeError(f"teamgraph {words[0]} did not start: {line}")
                yield line
            finally:
                process.terminate()


def cpu_clock():
    """Of this process and of the commands that have ended. A server's is not included."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
