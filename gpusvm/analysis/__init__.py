"""Analysis of a fitted estimator or a kernel: certificates, error bounds and kernel matrices."""
