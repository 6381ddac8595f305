"""Small environments for trying things out. Importing this package registers their ids."""

import gymnasium as gym

from .blocks import BlocksEnv, BlocksPlanner
from .duel import DUEL_OPPONENTS, DuelEnv
from .goal import GoalEnv

__all__ = ["DUEL_OPPONENTS", "BlocksEnv", "BlocksPlanner", "DuelEnv", "GoalEnv"]

gym.register("driftsync/Goal-v0", f"{__name__}.goal:GoalEnv", max_episode_steps=10)
gym.register("driftsync/Blocks-v0", f"{__name__}.blocks:BlocksEnv", max_episode_steps=100)
gym.register("driftsync/Duel-v0", f"{__name__}.duel:DuelEnv", max_episode_steps=30)
