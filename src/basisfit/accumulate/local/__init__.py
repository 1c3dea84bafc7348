"""The engine for splines and factors."""

#: The loops take this many neighbouring functions at once.
RUN = 4
