"""Ready-made teams that do real work. They use the public API alone, so they are also examples to copy."""

from teamgraph.apps.desk import support_desk
from teamgraph.apps.shop import Order, Shop

__all__ = ["Order", "Shop", "support_desk"]
