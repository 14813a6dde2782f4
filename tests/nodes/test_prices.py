import random

import genai_prices
from genai_prices.data_snapshot import get_snapshot

from teamgraph.nodes.prices import Pricing


def test_costs_equal_those_of_genai_prices_for_every_model_that_it_lists():
    dice, checked = random.Random(7), 0
    for name in sorted({model.id for provider in get_snapshot().providers for model in provider.models}):
        if not (pricing := Pricing(name, None)).known:
            continue
        sent = dice.choice([1, 9_000, 128_000, 200_000, 200_001, 272_001, 900_000])
        said, read, written = dice.randrange(5_000), dice.randint(0, sent // 2), dice.randint(0, sent // 2)
        usage = genai_prices.Usage(
            input_tokens=sent, output_tokens=said, cache_read_tokens=read, cache_write_tokens=written
        )
        assert pricing.cost(sent, said, read, written) == genai_prices.calc_price(usage, name).total_price, name
        checked += 1
    assert checked > 200
