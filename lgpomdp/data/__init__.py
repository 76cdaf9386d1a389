"""What happens to arrays and files alike before a fit or a prediction: time grids and faults."""
