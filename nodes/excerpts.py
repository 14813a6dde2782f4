"""Finds the passages of a text that best match a query. Any text is a valid query."""

import re
from collections.abc import Iterable
from math import log

WIDTH = 400
MOST_WORDS = 32


def excerpts(texts: Iterable[tuple[str, str]], query: str, most_chars: int) -> str:
    """Passages of labelled texts, the best first. Rare words count most, and the whole phrase more still."""
    phrase = query.strip().casefold()[:WIDTH]
    terms = [term for term in dict.fromkeys([phrase, *re.findall(r"\w+", phrase)]) if term][:MOST_WORDS]
    passages = [
        (label, start, text[start : start + WIDTH])
        for label, text in texts
        for start in range(
            0, max(len(text) - WIDTH // 2, 1), WIDTH // 2
        )  # they overlap, so that none cuts a fact in two
    ]
    folded, scores = [passage.casefold() for _, _, passage in passages], dict[int, float]()
    for term in terms:
        hits = [index for index, passage in enumerate(folded) if term in passage]
        for index in hits:
            # Of two overlapping passages, the one that goes on longer after the match wins.
            scores[index] = scores.get(index, 0) + log(1 + len(passages) / len(hits)) - folded[index].find(term) * 1e-6
    best: list[int] = []
    for index in sorted(scores, key=lambda index: -scores[index]):
        if len(best) >= min(max(most_chars // (WIDTH + 60), 1), 8):
            break
        if not any(abs(index - other) == 1 and passages[other][0] == passages[index][0] for other in best):
            best.append(index)
    found = (f"[{passages[index][0]}, from character {passages[index][1]}] {passages[index][2]}" for index in best)
    return "\n\n".join(found) or "Nothing matches."
