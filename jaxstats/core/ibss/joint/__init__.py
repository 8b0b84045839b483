"""Several ancestries or traits in one fit: an effect has one place, and a size in each."""
