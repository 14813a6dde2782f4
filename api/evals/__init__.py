"""Run a team over cases, and learn how often it succeeds, what that costs, and whether one agent would do."""

from teamgraph.evals.case import Case
from teamgraph.evals.checks import Judge
from teamgraph.evals.comparison import Comparison
from teamgraph.evals.evaluation import acompare, aevaluate, compare, evaluate
from teamgraph.evals.files import read_cases
from teamgraph.evals.report import Report
from teamgraph.evals.teams import single_agent
from teamgraph.evals.trial import Trial

__all__ = [
    "Case", "Comparison", "Judge", "Report", "Trial", "acompare", "aevaluate", "compare", "evaluate", "read_cases",
    "single_agent",
]  # fmt: skip
