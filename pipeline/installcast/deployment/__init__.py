"""Putting the DAGs and the plugin into an Airflow, and running one on this machine."""
