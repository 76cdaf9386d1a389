"""The default method: an exactly normalised mixture whose atoms are added and removed greedily."""
