"""The sparse part of the normal equations of very many levels."""
