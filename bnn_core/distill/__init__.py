"""Students of a chain (Shen, Chen and Deng). Pass them to `run_chain` as observers, then predict with `.model`."""

from .apd import APD, WeightGenerator
from .students import BDK, BDPK, EVBE, VBDK

__all__ = ["APD", "BDK", "BDPK", "EVBE", "VBDK", "WeightGenerator"]
