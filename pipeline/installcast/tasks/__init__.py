"""One module a task. The DAGs and the command line call them alike, and each returns small JSON."""
