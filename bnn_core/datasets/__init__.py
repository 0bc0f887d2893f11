"""Image data sets with fixed splits. `datasets.gp` and `datasets.tables` have the regression problems."""

from .images import NAMES, ImageData, Split, load
from .sources import DataError

__all__ = ["NAMES", "DataError", "ImageData", "Split", "load"]
