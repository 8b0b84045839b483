"""The everyday half-sibling regression."""
