"""What a model call costs: by the user's own price, else by genai-prices' bundled table."""

from bisect import bisect_right
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from teamgraph.state.limits import Price


class Pricing:
    def __init__(self, model: str, override: Price | None) -> None:
        self._source = _as_listed(override) if override else _look_up(model)
        self.known = self._source is not None

    def cost(self, input_tokens: int, output_tokens: int, cache_read: int = 0, cache_write: int = 0) -> Decimal | None:
        """Cached tokens count among the input tokens. `calc_price` gives the same, in as long as a whole step takes."""
        if (source := self._source) is None:
            return None
        prices = vars(source if isinstance(source, ModelPrice) else source.get_prices(datetime.now(UTC)))

        def rate(name: str, otherwise: Decimal = Decimal(0)) -> Decimal:
            if isinstance(price := prices.get(name), TieredPrices):
                return next((tier.price for tier in price.tiers[::-1] if input_tokens > tier.start), price.base)
            return otherwise if price is None else price

        plain, read = rate("input_mtok"), min(cache_read, input_tokens)
        written = min(cache_write, input_tokens - read)
        per_million = (
            (input_tokens - read - written) * plain
            + read * rate("cache_read_mtok", plain)
            + written * rate("cache_write_mtok", plain)
            + output_tokens * rate("output_mtok")
        )
        return per_million / 1_000_000 + rate("requests_kcount") / 1_000

    def affordable(self, input_tokens: int, output_tokens: int, money: Decimal) -> int:
        """The most output tokens, up to `output_tokens`, that the money buys."""

        def cost(tokens: int) -> Decimal:
            return self.cost(input_tokens, tokens) or Decimal(0)

        return (
            output_tokens if cost(output_tokens) <= money else bisect_right(range(output_tokens), money, key=cost) - 1
        )


def _as_listed(price: Price) -> ModelPrice:
    given = {"input_mtok": price.input, "output_mtok": price.output, "cache_read_mtok": price.cached_input}
    return ModelPrice(**{name: Decimal(str(rate)) for name, rate in given.items() if rate is not None})


def _look_up(model: str) -> ModelInfo | None:
    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model).model
    except LookupError:
        return None
