"""Fitting a family: the searches choose on working rows, and scoring settles each choice, until they agree."""
