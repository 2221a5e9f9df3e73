"""The words that every layer shares: roles, ids, times, hashes and errors."""
