"""The tests of gpusvm."""
