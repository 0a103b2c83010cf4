from .base import Planner as Planner
from .continuous import Grid as Grid
from .continuous import Rollouts as Rollouts
from .frontier import Frontier as Frontier
