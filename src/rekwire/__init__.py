"""Learning that knows what it knows."""

import gymnasium
import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name, _class, _limit in (
    ("ContCombLock-v0", "ContCombLock", 25),
    ("MountainCar-v0", "MountainCar", 75),
    ("ExpressWorld-v0", "ExpressWorld", 45),
    ("SysAdmin-v0", "SysAdmin", 40),
    ("NoisyCorridor-v0", "NoisyCorridor", 40),
):
    gymnasium.register(f"rekwire/{_name}", f"rekwire.envs:{_class}", max_episode_steps=_limit)
