"""The papers' experiments. `reproduce` runs one and returns its records; `report` turns records into tables."""

from .records import Record, read_records
from .registry import EXPERIMENTS, get_experiment
from .runner import reproduce

__all__ = ["EXPERIMENTS", "Record", "get_experiment", "read_records", "reproduce"]
