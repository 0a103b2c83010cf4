from .base import Model as Model
from .continuous import Dynamics as Dynamics
from .continuous import LinearGaussian as LinearGaussian
from .finite.adaptive import Adaptive as Adaptive
