from .rows import Block, Part, Rows, Share
from .trainer import BatchError, Trained, Trainer

__all__ = ["BatchError", "Block", "Part", "Rows", "Share", "Trained", "Trainer"]
