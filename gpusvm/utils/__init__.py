"""Array helpers, input validation and versioning, which know nothing of kernel machines."""
