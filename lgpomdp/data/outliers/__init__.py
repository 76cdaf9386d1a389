"""Outliers and sentinel values: one set of rules for arrays, files and densities.

`screening` applies the rules to sequences, by `inputs` and `outputs`. The detectors of output
faults are in `sentinels`, `repeats` and `spikes`, and share the statistics of `column`.
"""
