"""Time jaxstats beside its peers. Each `suite_NAME.py` has a `run()` that yields rows."""
