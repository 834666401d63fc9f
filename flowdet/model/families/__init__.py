"""The families of detectors: a file each, which says how to recognise one, feed it and decode it.

A user's family is written against the four names here. `registry` lists the built-in ones; `grids`, `tables`
and `distances` hold what several of them share.
"""

from flowdet.model.families.base import Family, InputFormat, TrialRun
from flowdet.model.families.candidates import Candidates

__all__ = ["Candidates", "Family", "InputFormat", "TrialRun"]
