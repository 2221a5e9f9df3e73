"""Daily click and app-install models from the logs of an ad network."""
