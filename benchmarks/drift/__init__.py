"""Models on a market that moves: one module for each part."""
