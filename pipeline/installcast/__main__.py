"""`python -m installcast` is the `installcast` command."""

from installcast.cli import main

main()
