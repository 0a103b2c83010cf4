"""The agent to use when in doubt."""

import logging
from typing import Any

from rekwire.agents.kwik_rmax import KwikRmax


def auto_agent(env: Any, **options: Any) -> KwikRmax:
    """The best agent for the spaces of `env`, with nothing to tune.

    Printing the agent says which model and planner were chosen, and so does the log.
    """
    agent = KwikRmax(env, **options)
    if agent.realtime:
        agent.planner.prepare()
    logging.getLogger("rekwire").info("auto_agent chose %r", agent)
    return agent
