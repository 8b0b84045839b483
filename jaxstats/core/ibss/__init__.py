"""SuSiE: every kind of input becomes a `Problem` for one IBSS loop."""
