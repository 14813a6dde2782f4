"""Ready-made teams that do real work. They use the public API alone, so they are also examples to copy."""

from teamgraph.apps.desk import support_desk
from teamgraph.apps.investigate import investigate
from teamgraph.apps.passages import Passage
from teamgraph.apps.research import research
from teamgraph.apps.review import review
from teamgraph.apps.shop import Order, Shop

__all__ = ["Order", "Passage", "Shop", "investigate", "research", "review", "support_desk"]
