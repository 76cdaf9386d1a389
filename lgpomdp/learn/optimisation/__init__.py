"""The damped optimiser, and the log posterior that linear fits maximise."""
