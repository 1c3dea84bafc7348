"""A sum of products of one curve for each input, by penalised alternating least squares (Wesel and Batselier 2021)."""
