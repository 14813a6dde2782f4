"""What a model call costs: by the user's own price, else by genai-prices' bundled table."""

from bisect import bisect_right
from decimal import Decimal

import genai_prices

from teamgraph.state.limits import Price


class Pricing:
    def __init__(self, model: str, override: Price | None) -> None:
        self.model, self.override = model, override
        try:  # now, because the table's first use takes long enough to hold up a run
            self.known = bool(override or genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model))
        except LookupError:
            self.known = False

    def cost(self, input_tokens: int, output_tokens: int, cache_read: int = 0, cache_write: int = 0) -> Decimal | None:
        """Cached tokens count among the input tokens."""
        if not self.known:
            return None
        cache_read = min(cache_read, input_tokens)
        if price := self.override:
            cached = price.input if price.cached_input is None else price.cached_input
            parts = (input_tokens - cache_read, price.input), (cache_read, cached), (output_tokens, price.output)
            return sum((tokens * Decimal(str(rate)) for tokens, rate in parts), Decimal(0)) / 1_000_000
        usage = genai_prices.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read,
            cache_write_tokens=min(cache_write, input_tokens - cache_read),
        )
        return genai_prices.calc_price(usage, self.model).total_price

    def affordable(self, input_tokens: int, output_tokens: int, money: Decimal) -> int:
        """The most output tokens, up to `output_tokens`, that the money buys."""

        def cost(tokens: int) -> Decimal:
            return self.cost(input_tokens, tokens) or Decimal(0)

        return (
            output_tokens if cost(output_tokens) <= money else bisect_right(range(output_tokens), money, key=cost) - 1
        )
