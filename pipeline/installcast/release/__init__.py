"""Gates, promotion and monitoring. What is exported here reads stored results, and loads no training code."""

from installcast.release.records import (
    Lineage,
    ModelRecord,
    Monitored,
    model_record,
    model_records,
    monitoring_results,
)

__all__ = ["Lineage", "ModelRecord", "Monitored", "model_record", "model_records", "monitoring_results"]
