"""The everyday SuSiE: a `Locus` for each kind of input, and one driver that fits them all."""
