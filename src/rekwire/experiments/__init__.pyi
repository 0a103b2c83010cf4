from .auditing import audit as audit
from .comparing import compare as compare
from .comparison import Comparison as Comparison
from .plots import plot_certificate as plot_certificate
from .plots import plot_curves as plot_curves
from .plots import plot_learning as plot_learning
from .plots import plot_unknown as plot_unknown
from .study import read_toml as read_toml
