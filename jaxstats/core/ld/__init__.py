"""Whether z-scores and an LD matrix describe the same variables."""
