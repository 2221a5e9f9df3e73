"""What the DAGs share. It needs Airflow alone: the package runs in another process, perhaps in another virtualenv."""
