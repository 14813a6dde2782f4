"""Full-text search."""

from random import Random

import pytest
from langgraph.store.base import PutOp

from support.plain_graphs import stored_bytes
from teamgraph.checkpoints import SQLStore, fulltext

KEY = "a key of more than thirty-two characters"
TEXTS = {
    "en": "She is allergic to peanuts, and was running late for order #A-321",
    "de": "Die Straße nach KÖLN",
    "fr": "L'été à la crêperie",
    "ru": "Она живёт в Москве",
    "el": "Ο ΔΡΌΜΟΣ",  # noqa: RUF001
    "zh": "她住在北京养了一只猫",
    "ja": "大阪でラーメンを食べました",
    "ko": "그녀는 서울에서 일한다",
    "th": "เธอชอบกินข้าวผัด",
    "hi": "वह दिल्ली में रहती है",
    "ar": "تسكن في القَاهِرَة",
    "other": "🍕 ann@example.com ｗｉｄｅ",  # noqa: RUF001
}
QUERIES = {
    "en": ["PEANUT", "who runs?", "321", "she is"],
    "de": ["strasse", "koln"],
    "fr": ["ete", "cre\u0302perie"],
    "ru": ["москве", "живет"],
    "el": ["δρομος"],
    "zh": ["北京", "猫"],
    "ja": ["ラーメン", "ﾗｰﾒﾝ"],
    "ko": ["서울"],
    "th": ["ข้าวผัด"],
    "hi": ["दिल्ली"],
    "ar": ["القاهرة"],
    "other": ["🍕", "ann@example.com", "wide", "what is the example"],
}


@pytest.fixture(params=[None, KEY], ids=["plain", "encrypted"])
def store(db_url, request):
    with SQLStore(db_url, key=request.param) as store:
        yield store


def keys(store, query, prefix=("a",), **options):
    return [item.key for item in store.search(prefix, query=query, **options)]


def fill(store, texts, namespace=("a",)):
    store.batch([PutOp(namespace, key, {"text": text}) for key, text in texts.items()])


def test_text_is_found_in_any_script_whatever_its_case_and_accents(store):
    fill(store, TEXTS)
    expected = {query: [key] for key, queries in QUERIES.items() for query in queries}
    assert {query: keys(store, query) for query in expected} == expected


def test_any_text_is_a_query(store):
    fill(store, {"tea": "green tea", "other": "coffee"})
    random, many = Random(0), " ".join(f"w{n}" for n in range(50_000))
    odd = ['"', "'", "*", "(", "NEAR(", "AND", "NOT", "text:", "^", "-", "\\", "%", "_", "\0", "\ud800", "& | ! <-> :*"]
    for noise in [*odd, "x" * 100_000, many, *("".join(random.choices(odd, k=6)) for _ in range(20))]:
        assert (keys(store, noise), keys(store, f"tea {noise}")) == ([], ["tea"])


def test_more_and_rarer_words_rank_higher_and_then_newer_items(store):
    fill(store, {"both": "green tea", "rare": "green door", "old": "tea", "new": "tea time", "none": "coffee"})
    found = store.search(("a",), query="green tea")
    assert [item.key for item in found] == ["both", "rare", "new", "old"]
    assert found[0].score == pytest.approx(1)
    assert found[1].score > found[2].score == found[3].score > 0


def test_the_index_follows_changes_and_the_chosen_fields(store):
    fill(store, {"changed": "tea", "deleted": "tea"})
    store.put(("a",), "changed", {"text": "coffee"})
    store.delete(("a",), "deleted")
    store.put(("a",), "hidden", {"text": "tea"}, index=False)
    store.put(("a",), "titled", {"books": [{"title": "Cocoa", "text": "tea"}]}, index=["books[*].title"])
    assert [keys(store, query) for query in ("tea", "coffee", "cocoa")] == [[], ["changed"], ["titled"]]


def test_a_search_stays_under_its_prefix_at_any_depth(store):
    for depth in range(1, 9):
        fill(store, {str(depth): "tea"}, ("a",) * depth)
        fill(store, {"beside": "tea"}, (*("a",) * (depth - 1), "ab"))
    for depth in range(1, 9):
        found = keys(store, "tea", ("a",) * depth, limit=99)
        assert sorted(found) == [*map(str, range(depth, 9)), *["beside"] * (8 - depth)]


def test_the_largest_value_is_indexed_from_its_start(store):
    fill(store, {"long": " ".join(f"é{n}" for n in range(100_000))}, ("a",) * 5)
    assert keys(store, "é19999") == ["long"]


def test_both_databases_find_exactly_the_items_with_a_word_in_the_same_order(sqlite_url, postgres_url, monkeypatch):
    monkeypatch.setattr(fulltext, "COMMON", 40)
    monkeypatch.setattr(fulltext, "RECENT", 100)
    random, words = Random(0), [f"w{n}" for n in range(1, 100)]
    texts = {str(n): " ".join(random.choices(words, [1 / rank for rank in range(1, 100)], k=6)) for n in range(400)}
    with SQLStore(sqlite_url) as one, SQLStore(postgres_url) as other:
        fill(one, texts)
        fill(other, texts)
        for source in random.sample(sorted(texts), 30):
            asked = set(texts[source].split()[: random.randint(1, 4)])
            found = [[(i.key, i.score) for i in s.search((), query=" ".join(asked), limit=999)] for s in (one, other)]
            order, scores = zip(*found[0], strict=True)
            assert found[0] == found[1]
            assert sorted(order) == sorted(key for key, text in texts.items() if asked & set(text.split()))
            assert asked <= set(texts[order[0]].split())
            assert list(scores) == sorted(scores, reverse=True)


def test_a_key_leaves_nothing_readable_and_no_digest_that_a_guess_could_match(db_url, tmp_path):
    def write(url, **options):
        with SQLStore(url, **options) as store:
            store.put(("annabel",), "allergies", {"text": "shellfish"})

    write(plain := f"sqlite:///{tmp_path}/plain.db")
    write(db_url, key=KEY)
    with SQLStore(plain) as store, store.database.engine.connect() as connection:
        digests = connection.exec_driver_sql("SELECT path, name, substr(terms, 1, 10) FROM teamgraph_store").one()
    for secret in "annabel", "allergies", "shellfish", *digests:
        assert secret.encode() in stored_bytes(plain)
        assert secret.encode() not in stored_bytes(db_url)
