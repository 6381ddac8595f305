from .episodes import Episodes
from .jobs import Attempt, SamplingJobs
from .sampler import EpisodeSampler

__all__ = ["Attempt", "EpisodeSampler", "Episodes", "SamplingJobs"]
