"""The system for factors of very many levels, fixed or random."""
