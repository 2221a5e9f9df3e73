"""The drifting simulator as a loop, in which each day's models learn from the traffic that the ranker chose."""
