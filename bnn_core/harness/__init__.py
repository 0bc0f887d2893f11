"""Runs experiments and keeps their records. It knows no paper."""

from .methods import Method
from .plugins import register

__all__ = ["Method", "register"]
