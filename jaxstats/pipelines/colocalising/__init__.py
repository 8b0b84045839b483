"""Colocalise the signals of two fine-mapping runs."""
