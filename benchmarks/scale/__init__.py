"""What grows with the data, and by how much."""
