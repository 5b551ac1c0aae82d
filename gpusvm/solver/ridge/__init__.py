"""Kernel ridge regression by preconditioned conjugate gradients."""
