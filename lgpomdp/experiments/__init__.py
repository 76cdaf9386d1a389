"""The book's experiments: plain functions from parameters and seeds to tables."""
