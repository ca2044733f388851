"""What the demo has in place of an agent.toml, and its questions for `davepi-agent eval`."""

from pathlib import Path

from .tour import TEAM

QUESTIONS_FILE = Path(__file__).with_name("questions.toml")
AGENT_FILE = {
    "team": TEAM,
    "definition": [
        {
            "name": "open_pipeline",
            "description": "The deals that are neither won nor lost.",
            "sql": "SELECT * FROM deal WHERE stage NOT IN ('won', 'lost')",
        },
        {
            "name": "active_customer",
            "description": "An account that has won a deal in the last 90 days.",
            "sql": (
                "SELECT _id, accountName FROM account WHERE _id IN "
                "(SELECT parentAccountId FROM deal WHERE stage = 'won' AND closedAt >= current_date - 90)"
            ),
        },
    ],
}
