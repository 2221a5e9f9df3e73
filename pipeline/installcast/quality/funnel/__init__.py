"""Accounting for every conversion of a day: which were credited to a click, and why the others were not."""
