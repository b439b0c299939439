"""The cases of tests/test_limits.py."""
