"""`jaxstats denoise`: half-sibling regression from a file to a file."""
