"""A grid search that solves its candidates in batches."""
