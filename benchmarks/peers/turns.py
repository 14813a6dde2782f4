"""One conversation at the desk: the CPU of a turn as the thread grows, what is sent, and what is stored."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from uuid import uuid4

from plumbing import empty_database, in_turn, megabytes, print_table
from processes import OURS, SWARM
from targets import at_least, at_most

WARM_UP = 3
AROUND = 3  # the figure for turn 60 is the median of turns 57 to 63


class Conversation:
    """One contender's threads: many of one turn, and a long one in a database of its own."""

    def __init__(self, arena, worker, stack):
        self.arena, self.worker = arena, worker
        self.short_db, self.long_db = stack.enter_context(empty_database()), stack.enter_context(empty_database())
        self.length, self.is_seeded = 0, False
        self.stored = {}
        self.samples = defaultdict(list)

    def figure(self, measure, mark=None):
        return median(self.samples[measure, mark])

    def sample(self, mark):
        self.arena.counts()
        cpu = self.turn(self.worker, mark)
        for measure, figure in (self.arena.counts() | {"warm": cpu}).items():
            self.samples[measure, mark].append(figure)

    def sample_cold(self, worker, mark):
        building = worker.ask("open", self.short_db if mark == 1 else self.long_db)
        self.samples["start", None].append(1000 * (worker.imports.cpu + building.cpu))
        self.samples["cold", mark].append(self.turn(worker, mark))

    def turn(self, worker, mark=None):
        """The milliseconds of CPU for a new thread's turn if `mark` is 1, else for the long thread's next."""
        if mark == 1:
            return 1000 * worker.ask("turn", self.short_db, str(uuid4()), 1).cpu
        self.length += 1
        cost = worker.ask("turn", self.long_db, "long", self.length)
        if not self.is_seeded:
            self.stored[self.length] = megabytes(self.long_db)
        return 1000 * cost.cpu

    def grow(self, length):
        while self.length < length:
            self.turn(self.worker)

    def seed(self, length):
        """Copies of its own turns, added in one write. That spares a peer the old checkpoints of real ones."""
        self.worker.ask("seed", self.long_db, "long", length - self.length)
        self.length, self.is_seeded = length, True


def measure(arena, options):
    """The conversations by contender, with their samples taken."""
    *_, late = marks = options.marks
    with ExitStack() as stack, arena.workers() as workers:
        talks = {contender: Conversation(arena, worker, stack) for contender, worker in workers.items()}
        for mark in marks:
            for contender, talk in talks.items():
                if mark == 1:
                    for _ in range(WARM_UP):
                        talk.turn(talk.worker, 1)
                elif mark == late and contender is not OURS:
                    talk.seed(mark - AROUND - 1)
                else:
                    talk.grow(mark - AROUND - 1)
            for number in range((2 * AROUND + 1) * (options.rounds if mark == 1 else 1)):
                for talk in in_turn(number, talks.values()):
                    talk.sample(mark)
            for number in range(options.rounds if "cold" in options.sections else 0):
                with arena.workers() as new:
                    for contender in in_turn(number, new):
                        talks[contender].sample_cold(new[contender], mark)
        if "stored" in options.sections and OURS in talks:
            talks[OURS].grow(2 * late)
    return talks


def report(talks, options):
    """Prints the tables, and yields the targets."""
    marks = options.marks
    print("\nCPU per turn in a warm process, ms:")
    print_table(
        ["Library", *(f"Turn {mark}" for mark in marks), f"Stored after {marks[1]} turns, MB"],
        [[c.name, *(talk.figure("warm", mark) for mark in marks), talk.stored[marks[1]]] for c, talk in talks.items()],
    )
    print("\nWhat the endpoint received in one turn, as messages / KB:")
    print_table(
        ["Library", "Model calls", *(f"Turn {mark}" for mark in marks)],
        [[c.name, int(talk.figure("calls", 1)), *(_sent(talk, mark) for mark in marks)] for c, talk in talks.items()],
    )
    if "cold" in options.sections:
        print("\nCPU in a new process, ms:")
        print_table(
            ["Library", "Imports and building", *(f"Turn {mark}" for mark in marks)],
            [[c.name, t.figure("start"), *(t.figure("cold", mark) for mark in marks)] for c, t in talks.items()],
        )
    if OURS in talks:
        yield from _against_peers(talks[OURS], {c: talk for c, talk in talks.items() if c is not OURS}, marks)
        if "stored" in options.sections:
            yield _growth(talks[OURS].stored, *marks[1:])


def _sent(talk, mark):
    return f"{talk.figure('messages', mark):,.0f} / {talk.figure('bytes', mark) / 1000:,.1f}"


def _against_peers(ours, peers, marks):
    _, middle, late = marks
    for mark, limit in ((middle, 0.5), (late, 0.25)) if peers else ():
        ranked = sorted(peers, key=lambda contender: peers[contender].figure("warm", mark))
        alike = [c for c in ranked if peers[c].figure("messages", mark) == ours.figure("messages", mark)]
        for peer in dict.fromkeys([ranked[0], *alike[:1]]):
            which = "the fastest peer" if peer is ranked[0] else "the fastest that sends the same messages"
            ratio = ours.figure("warm", mark) / peers[peer].figure("warm", mark)
            yield at_most(f"CPU at turn {mark}, against {which} ({peer.name})", ratio, limit)
    if swarm := peers.get(SWARM):
        yield at_most(f"CPU at turn 1, against {SWARM.name}", ours.figure("warm", 1) / swarm.figure("warm", 1), 1)
        sent = ours.figure("messages", late) / swarm.figure("messages", late)
        yield at_least(f"Messages sent at turn {late}, against {SWARM.name}", sent, 1)
        less = swarm.stored[middle] / ours.stored[middle]
        yield at_least(f"Less stored after {middle} turns than {SWARM.name}", less, 100)


def _growth(stored, middle, late):
    lengths = middle, late, 2 * late
    print("\nStored by teamgraph:")
    print_table(["Turns", *lengths], [["MB", *(stored[length] for length in lengths)]])
    early, later = (stored[late] - stored[middle]) / (late - middle), (stored[2 * late] - stored[late]) / late
    return at_most(f"Stored per turn from {late} to {2 * late}, against {middle} to {late}", later / early, 1.1)
