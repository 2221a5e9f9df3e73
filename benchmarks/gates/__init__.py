"""The benchmark of the gates, the alerts and the checks that keep bad days from serving."""
