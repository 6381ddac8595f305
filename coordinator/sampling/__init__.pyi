from .episodes import Episodes
from .jobs import Attempt, PickledPolicy, SamplingJobs
from .sampler import EpisodeSampler

__all__ = ["Attempt", "EpisodeSampler", "Episodes", "PickledPolicy", "SamplingJobs"]
