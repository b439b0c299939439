"""Translations between two protocols: `eca_to_acp`, `acp_to_a2a` and `a2a_to_acp`."""

__all__: list[str] = []
