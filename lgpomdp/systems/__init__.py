"""Benchmark systems and data sets."""
