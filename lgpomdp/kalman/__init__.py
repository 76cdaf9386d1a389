"""The Kalman filter, smoother and their derivatives, on validated arrays."""
