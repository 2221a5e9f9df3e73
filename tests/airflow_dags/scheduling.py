"""Queues the scheduled run of a past night: `python scheduling.py DAY`. The REST API makes only manual runs."""

import sys
from datetime import UTC, datetime, timedelta

from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.state import DagRunState
from airflow.utils.types import DagRunTriggeredByType, DagRunType

if __name__ == "__main__":
    start = datetime.fromisoformat(sys.argv[1]).replace(tzinfo=UTC)
    end = start + timedelta(days=1)
    SerializedDagModel.get_dag("installcast_ingest").create_dagrun(
        run_id=f"scheduled__{end.isoformat()}",
        logical_date=start,
        data_interval=(start, end),
        run_after=end,
        run_type=DagRunType.SCHEDULED,
        triggered_by=DagRunTriggeredByType.TIMETABLE,
        state=DagRunState.QUEUED,
    )
