"""The poster's method: non-negative weights on fixed atoms, with a penalty on the mass."""
