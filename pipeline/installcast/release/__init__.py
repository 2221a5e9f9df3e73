"""Gates, promotion and monitoring. What is exported here reads stored results, and loads no training code."""

from installcast.release.records import (
    GateResult,
    Lineage,
    ModelRecord,
    MonitoringResult,
    model_record,
    model_records,
    monitoring_results,
)

__all__ = [
    "GateResult",
    "Lineage",
    "ModelRecord",
    "MonitoringResult",
    "model_record",
    "model_records",
    "monitoring_results",
]
