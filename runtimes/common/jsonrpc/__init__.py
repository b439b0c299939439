"""What runs JSON-RPC on a transport. Its public names are in `sansio.runtimes.common`."""

__all__: list[str] = []
