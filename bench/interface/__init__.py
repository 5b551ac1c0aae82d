"""Benchmarks of every public function and command against its peers, on a small and a large input."""
