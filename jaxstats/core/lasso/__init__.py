"""The cross-validated lasso, the baseline of the studies."""
