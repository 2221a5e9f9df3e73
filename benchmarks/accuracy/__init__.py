"""installcast's accuracy on public data sets, beside that of tuned peers."""
