"""Run pieces of work side by side, and keep their results safe."""
