"""The models of what the effects leave. Each is a `protocols.Likelihood`."""
