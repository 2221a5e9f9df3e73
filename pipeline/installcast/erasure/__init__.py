"""Erasing users from what is stored. This alone changes files in place, each in one step, so it can be repeated."""
