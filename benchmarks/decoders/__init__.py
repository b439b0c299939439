"""The three decoders: speed beside their peers, scaling and memory. See `__main__`."""
