"""Batched SMO decomposition, with shrinking, caching and a float64 check."""
