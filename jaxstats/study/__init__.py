"""Replicate studies: declarations, simulators, statistics."""
