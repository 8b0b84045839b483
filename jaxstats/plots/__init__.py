"""Figures, from plain arrays and tables. Matplotlib is imported on use."""
