"""The latency of one event, beside peers. See `__main__`."""
