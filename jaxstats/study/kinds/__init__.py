"""The kinds of data that a declaration can ask for, and the methods that fit them."""
