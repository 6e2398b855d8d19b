"""What the `compare` and `chart` commands are made of."""
