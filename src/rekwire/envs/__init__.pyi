from .classic import ContCombLock as ContCombLock
from .classic import ExpressWorld as ExpressWorld
from .classic import MountainCar as MountainCar
from .compiled import CompiledEnv as CompiledEnv
from .corridor import NoisyCorridor as NoisyCorridor
from .oracle import OracleFeatures as OracleFeatures
from .sysadmin import SysAdmin as SysAdmin
