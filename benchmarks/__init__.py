"""Speed and memory beside other libraries. Run one with `python -m benchmarks.NAME`."""
