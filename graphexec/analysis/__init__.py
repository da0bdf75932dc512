"""Ways to understand a graph: watch a run, time it, compare two models, and cut one down."""

from graphexec.analysis.observing import NodeReport, Observation, aobserve, observe
from graphexec.analysis.profiling import Cost, Profile, Span, aprofile, profile
from graphexec.analysis.summaries import Histogram, Summary, summarize

__all__ = [
    "Cost",
    "Histogram",
    "NodeReport",
    "Observation",
    "Profile",
    "Span",
    "Summary",
    "aobserve",
    "aprofile",
    "observe",
    "profile",
    "summarize",
]
