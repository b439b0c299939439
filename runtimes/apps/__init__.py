"""Programs that are built on the public API alone."""
