"""Whether all is well, and if not what to do. `status`, `run` and the overview all show these findings.

They come from what is stored: no log is read, and nothing is planned.
"""
