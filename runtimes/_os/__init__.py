"""What touches the operating system, and waits on no runtime."""
