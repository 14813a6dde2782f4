"""Measures full-text recall over 100,000 memories against a table scan, and prints a Markdown table.

    python benchmarks/recall.py [--memories 100000] [--queries 200] [--seed 0] [--database sqlite]

All the memories are one user's, so no scope narrows the search. Words follow Zipf's law over 50,000 of them, of which
the most frequent are English function words. A query is 2 to 8 words of a random memory, common or not.
Two scans run inside the database, count the query's words in each row, and skip function words as recall does:
- "table scan" reads the store's own table, whose terms are stemmed already, without the index.
- "bare scan" is a lower bound: substring search in a narrow copy that holds only the lower-case text.
PostgreSQL is the server that TEAMGRAPH_TEST_POSTGRES names, or a throwaway one with default settings.
"""

import time
from dataclasses import replace
from itertools import accumulate
from random import Random
from statistics import mean, median, quantiles

from plumbing import DATABASES, empty_database, parser, print_row, print_table, server_of
from sqlalchemy import text

from teamgraph import Agent, Memory, Team
from teamgraph.checkpoints.terms import STOP_WORDS, query_terms
from teamgraph.testing import ScriptedModel

VOCABULARY = 50_000
FUNCTION_WORDS = "the of and to a in is that for it as was with be by on not he this are or his from at which but have"
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]


def corpus(random, size):
    words = dict.fromkeys(FUNCTION_WORDS.split())
    while len(words) < VOCABULARY:
        words["".join(random.choices(SYLLABLES, k=random.randint(2, 4)))] = None
    words, weights = list(words), list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    return [" ".join(random.choices(words, cum_weights=weights, k=random.randint(8, 30))) for _ in range(size)]


def add_memories(team, user, texts, random):
    """In one commit, in the form that `remember` writes: a commit for each would take minutes."""
    items, database, memory = team.store.items, team.store.database, team.memory(user)
    sample = memory.remember("sample")
    [stored] = database.read(lambda connection: items.listing(connection, (), last=1))
    memory.forget(sample.id)
    values = (stored.value | {"text": line, "importance": random.randint(1, 10)} for line in texts)
    new = [replace(stored, key=str(number), value=value) for number, value in enumerate(values)]
    rows = [items.row(item) for item in team.store.embedded(new)]
    database.write_alone((), lambda transaction: items.put(transaction.flushed(), rows))


def fill(team, texts, random):
    add_memories(team, "ann", texts, random)
    with team.store.database.engine.begin() as connection:
        connection.execute(text("CREATE TABLE plain (id integer PRIMARY KEY, body text)"))
        rows = [{"id": number, "body": f" {line} "} for number, line in enumerate(texts)]
        connection.execute(text("INSERT INTO plain VALUES (:id, :body)"), rows)
        if connection.dialect.name == "postgresql":  # as autovacuum would within a minute
            connection.execute(text("ANALYZE plain, teamgraph_store"))


def scan(team, table, test, needles):
    """The ids of the five rows that hold the most needles."""
    tests = [test.format(f":w{n}") for n in range(len(needles))]
    score = " + ".join(f"CAST({one} AS integer)" for one in tests)
    holds = f"({' OR '.join(tests)}) IS TRUE"  # in this form no index applies
    statement = text(f"SELECT id FROM {table} WHERE {holds} ORDER BY {score} DESC, id DESC LIMIT 5")
    with team.store.database.engine.connect() as connection:
        return connection.scalars(statement, {f"w{n}": needle for n, needle in enumerate(needles)}).all()


def searches(team, texts):
    items, sqlite = team.store.items, team.store.database.engine.name == "sqlite"
    [first] = team.store.search((), limit=1)
    ending, memory = items.token_ending(first.namespace), team.memory("ann")
    offset = team.store.database.read(lambda connection: items.ids(connection, [()], 1))[0]

    def table_scan(query):
        test = "instr(terms, {}) > 0" if sqlite else "terms @@ CAST({} AS tsquery)"
        tokens = [items.token(term) + ending for term in query_terms(query)]
        return [texts[number - offset] for number in scan(team, "teamgraph_store", test, tokens)]

    def bare_scan(query):
        words = {word for word in query.split() if word not in STOP_WORDS} or set(query.split())
        test = "instr(body, {}) > 0" if sqlite else "strpos(body, {}) > 0"
        return [texts[number] for number in scan(team, "plain", test, [f" {word} " for word in words])]

    def recall(query):
        return [found.text for found in memory.recall(query)]

    return {"recall": recall, "table scan": table_scan, "bare scan": bare_scan}


def measure(name, options):
    random = Random(options.seed)
    texts = corpus(random, options.memories)
    with server_of(name) as server, empty_database(server) as url:
        team = Team(Agent("assistant", memory=Memory()), model=ScriptedModel(), db=url)
        fill(team, texts, random)
        ways = searches(team, texts)
        times, hits = {way: [] for way in ways}, dict.fromkeys(ways, 0)
        for source in random.sample(texts, options.queries):
            query = " ".join(random.sample(source.split(), random.randint(2, 8)))
            for way, search in ways.items():  # in turn, so that all meet the same load
                began = time.perf_counter()
                hits[way] += source in search(query)
                times[way].append((time.perf_counter() - began) * 1000)
        team.store.close()
    for way, spent in times.items():
        figures = mean(spent), median(spent), quantiles(spent, n=20)[-1]
        shares = f"{sum(times['recall']) / sum(spent):.3f}", f"{hits[way] / options.queries:.0%}"
        print_row(DATABASES[name], way, *figures, *shares)


def main():
    command = parser(__doc__)
    command.add_argument("--memories", type=int, default=100_000)
    command.add_argument("--queries", type=int, default=200)
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--database", choices=DATABASES, help="default: both")
    options = command.parse_args()
    times = "Mean, ms", "Median", "95th percentile"
    print_table(["Database", "Search", *times, "Recall's share of it", "Source in the top 5"], labels=2)
    for name in [options.database] if options.database else DATABASES:
        measure(name, options)


if __name__ == "__main__":
    main()
