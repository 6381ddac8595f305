from .rows import Block as Block
from .rows import Part as Part
from .rows import Rows as Rows
from .rows import Share as Share
from .trainer import BatchError as BatchError
from .trainer import Trained as Trained
from .trainer import Trainer as Trainer
