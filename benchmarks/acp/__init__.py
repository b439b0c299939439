"""ACP beside the official Python SDK. Run it with `python -m benchmarks.acp`."""
