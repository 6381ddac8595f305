from .crew import Attempt, Crew
from .episodes import Episodes
from .sampler import EpisodeSampler

__all__ = ["Attempt", "Crew", "EpisodeSampler", "Episodes"]
