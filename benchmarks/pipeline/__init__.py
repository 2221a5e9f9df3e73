"""Raw logs to champions, timed stage by stage."""
