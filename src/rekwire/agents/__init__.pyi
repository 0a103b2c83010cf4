from .auto import auto_agent as auto_agent
from .base import Agent as Agent
from .delayed_q import DelayedQ as DelayedQ
from .kwik_rmax import KwikRmax as KwikRmax
from .rekwire import Rekwire as Rekwire
from .sarsa import Sarsa as Sarsa
