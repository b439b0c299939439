"""Hours of mishaps in minutes, to show that nothing leaks. See `__main__`."""
