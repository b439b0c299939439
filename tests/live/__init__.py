"""Real agents against a scripted model. Run them by `python -m tests.live`."""
