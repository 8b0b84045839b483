"""The priors on the size of an effect. Each is a `protocols.EffectPrior`."""
