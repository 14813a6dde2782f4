"""Hybrid search, with the real all-MiniLM-L6-v2."""

import os
import sys
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langgraph.store.base import PutOp
from sqlalchemy import event

from support import postgres
from support.plain_graphs import all_rows
from support.talk import echo_results, scripted
from teamgraph import Agent, Memory, SetupError
from teamgraph.checkpoints import SQLCheckpointer, SQLStore
from teamgraph.testing import call

MODEL = "Xenova/all-MiniLM-L6-v2"
PGVECTOR = os.environ.get("TEAMGRAPH_TEST_PGVECTOR")
KEY = "a key of more than thirty-two characters"
FACTS = {
    "pet": "Owns a golden retriever called Max",
    "diet": "Never eats meat or fish",
    "job": "Writes software at a bank",
    "home": "Rents a flat in Lisbon",
    "one": "Complained about order ZX4471",
    "other": "Complained about order ZX4417",
}
# None of the first four shares a word with its answer. The last two differ only in one.
QUESTIONS = {
    "does she have a dog?": "pet",
    "vegetarian": "diet",
    "employed as programmer": "job",
    "lives in Portugal": "home",
    "ZX4471": "one",
    "ZX4417": "other",
}


@pytest.fixture(scope="module")
def minilm():
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if sys.version_info >= (3, 15):
        pytest.skip("onnxruntime has no build for this Python.")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)  # its client overflows on a huge one
    try:
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "onnx/model.onnx"])
    except Exception as error:
        pytest.skip(f"{MODEL} could not be downloaded: {error}")
    if MODEL not in [model["model"] for model in TextEmbedding.list_supported_models()]:
        TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384)
    model = TextEmbedding(MODEL, specific_model_path=folder, threads=1)

    class MiniLM(Embeddings):
        def embed_documents(self, texts):
            return [vector.tolist() for vector in model.embed(texts)]

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    return MiniLM()


@pytest.fixture
def pgvector_url():
    """A database whose server has the extension's files. It is not created yet."""
    if not PGVECTOR:
        pytest.skip("Set TEAMGRAPH_TEST_PGVECTOR to the prefix of a PostgreSQL that has pgvector, as .ci/run does.")
    with postgres.throwaway_server(initdb=Path(PGVECTOR, "bin", "initdb")) as server:
        yield server.url


def fill(store, facts=FACTS):
    store.batch([PutOp(("ann",), key, {"text": text}) for key, text in facts.items()])


def best(store):
    return {query: item.key for query in QUESTIONS for item in store.search(("ann",), query=query, limit=1)}


@pytest.mark.parametrize("key", [None, KEY])
def test_items_are_found_by_meaning_and_by_exact_words(db_url, minilm, key):
    with SQLStore(db_url, embeddings=minilm, key=key) as store:
        fill(store)
        store.put(("bob",), "dog", {"text": "Has a dog"})
        store.put(("ann",), "unindexed", {"text": "Has a dog"}, index=False)
        assert best(store) == QUESTIONS
        assert len(store.search(("ann",), query="\0\ud800 " * 9_000)) == len(FACTS)


def test_reindex_embeds_what_was_stored_without_a_model_or_with_another(db_url, minilm):
    with SQLStore(db_url) as plain, SQLStore(db_url, embeddings=DeterministicFakeEmbedding(size=8)) as other:
        fill(plain)
        fill(other, {"pet": FACTS["pet"]})
    with SQLStore(db_url, embeddings=minilm) as store:
        before = store.search(())
        assert best(store) == {"ZX4471": "one", "ZX4417": "other"}
        store.reindex()
        assert best(store) == QUESTIONS
        assert [item.dict() for item in store.search(())] == [item.dict() for item in before]


def test_pgvector_scores_as_numpy_does_and_is_kept_from_encrypted_data(pgvector_url, sqlite_url, minilm):
    def scores(store):
        return {(query, i.key): i.score for query in QUESTIONS for i in store.search(("ann",), query=query)}

    with SQLStore(pgvector_url, embeddings=minilm) as early:
        fill(early, {"pet": FACTS["pet"]})
    with postgres.connect(pgvector_url) as admin:
        admin.execute('CREATE SCHEMA "Extras"; CREATE EXTENSION vector SCHEMA "Extras"')
    with SQLStore(pgvector_url, embeddings=minilm) as store, SQLStore(sqlite_url, embeddings=minilm) as by_numpy:
        sent = []
        event.listen(store.database.engine, "before_cursor_execute", lambda *args: sent.append(args[2]))
        fill(store, {key: text for key, text in FACTS.items() if key != "pet"})
        fill(by_numpy)
        assert scores(store) == pytest.approx(scores(by_numpy), abs=1e-4)
        assert any("inner_product" in statement for statement in sent)

    with SQLCheckpointer(pgvector_url, prefix="secret_", key=KEY) as secret, SQLCheckpointer(pgvector_url) as source:
        secret.import_threads(source)
        fill(store := SQLStore(secret, embeddings=minilm), {"job": FACTS["job"]})
        assert best(store) == QUESTIONS
    assert [row.floats for row in all_rows(pgvector_url)["secret_store"]] == [None] * len(FACTS)


def test_an_agent_recalls_by_meaning(minilm):
    agent = Agent("aide", memory=Memory())
    team, _ = scripted(agent, call("recall", query="vegetarian?", limit=1), echo_results, embeddings=minilm)
    for text in FACTS.values():
        team.memory("ann").remember(text)
    assert FACTS["diet"] in team.run("Book a table", user="ann").output


def test_without_numpy_the_error_says_what_to_install(sqlite_url, monkeypatch):
    embeddings = DeterministicFakeEmbedding(size=8)
    monkeypatch.setitem(sys.modules, "numpy", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[embeddings\]'"):
        SQLStore(sqlite_url, embeddings=embeddings)
