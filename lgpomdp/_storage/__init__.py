"""Versioned documents, atomic writes, and the guard of an output directory."""
