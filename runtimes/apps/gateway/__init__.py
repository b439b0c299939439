"""Puts the Compass API behind A2A. Its skills are the table in `_compass.py`."""

from sansio._public import publish

from ._agent import serve
from ._compass import SKILLS
from ._settings import Settings
from ._skills import Argument, Skill

__all__ = ["SKILLS", "Argument", "Settings", "Skill", "serve"]

publish(globals())
