"""Benchmarks on the sandbox. They are not part of the test suite; see docs/performance.md."""
