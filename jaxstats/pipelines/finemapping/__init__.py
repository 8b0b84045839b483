"""From the files that geneticists have to credible sets."""
