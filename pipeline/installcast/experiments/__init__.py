"""Business metrics, and A/B tests judged by advertiser happiness."""

from installcast.experiments.analysis import analysis_step, latest_analysis, read_analysis
from installcast.experiments.results import METRIC_NAMES, Analysis, Comparison, EfficiencyBin, Lift, Metrics
from installcast.experiments.verdict import describe_lift

__all__ = [
    "METRIC_NAMES",
    "Analysis",
    "Comparison",
    "EfficiencyBin",
    "Lift",
    "Metrics",
    "analysis_step",
    "describe_lift",
    "latest_analysis",
    "read_analysis",
]
