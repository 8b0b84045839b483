"""The everyday `coloc` and `log_abf`."""
