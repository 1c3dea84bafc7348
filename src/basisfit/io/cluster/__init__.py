"""Tables on Dask."""
