"""The everyday functions: check input, compute in float64, return NumPy."""
