"""What Compass offers."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from ._skills import Argument, Skill

SKILLS: Mapping[str, Skill] = MappingProxyType(
    {
        "review_time_and_activity": Skill(
            "POST", "/agentic/timelog", "Shows how time was spent, from the time log."
        ),
        "search_personal_knowledge": Skill("POST", "/agentic/notes", "Finds notes."),
        "review_planning": Skill(
            "POST",
            "/agentic/planning",
            "Shows the plan for a period.",
            arguments={"view_type": Argument(choices=("day", "week", "month", "year"))},
            examples=['/review_planning {"view_type": "week"}'],
        ),
        "review_finance_state": Skill(
            "POST",
            "/agentic/finance/{target}",
            "Shows one side of the finances.",
            arguments={
                "target": Argument(choices=("accounts", "cashflow", "trading"), default="accounts")
            },
            examples=['/review_finance_state {"target": "cashflow"}'],
        ),
        "review_vision_focus": Skill(
            "GET",
            "/agentic/visions/{vision_id}",
            "Shows one vision, and the work that belongs to it.",
            arguments={
                "vision_id": Argument(required=True),
                "include_subtasks": Argument(bool, default=True),
                "include_notes": Argument(bool, default=True),
                "include_time_records": Argument(bool, default=True),
            },
            examples=['/review_vision_focus {"vision_id": "7", "include_notes": false}'],
        ),
    }
)
"""The skills that Compass offers, by name. They are what `serve` serves by default."""

# Writes are kept apart, so that no text in a message can set one off.
COMMANDS: Mapping[str, Skill] = MappingProxyType({})
