"""Benchmarks of gpusvm against peer libraries. See docs/benchmarks.md for the commands and the method."""
