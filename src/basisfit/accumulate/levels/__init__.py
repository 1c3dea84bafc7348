"""Products with a design that has very many levels."""
