"""One file for each basis. `protocol` says what a basis is."""
