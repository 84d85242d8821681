"""The primitives: thin descriptions over the engine."""
