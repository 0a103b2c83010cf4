from .base import FeatureMap as FeatureMap
from .base import FunctionFeatures as FunctionFeatures
from .one_hot import OneHot as OneHot
from .smooth import Fourier as Fourier
from .smooth import Polynomial as Polynomial
from .smooth import Rbf as Rbf
from .tiles import Tiles as Tiles
