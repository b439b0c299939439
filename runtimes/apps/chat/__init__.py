"""One terminal chat for ACP, A2A and ECA. It needs the `chat` extra, and the commands run it."""

__all__: list[str] = []
