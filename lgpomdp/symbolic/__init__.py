"""Derivations in SymPy, which the chapters check against the numeric code."""
