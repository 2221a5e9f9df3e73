"""The words that every layer shares: roles, ids, times, hashes, verdicts and errors."""
