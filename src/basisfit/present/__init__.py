"""A fit as text, code, pictures and pages."""
