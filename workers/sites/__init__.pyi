from .feeds import Segment, ShareFeed
from .read_ahead import abandoned
from .shuffle import Prepare
from .threads import single_threaded

__all__ = ["Prepare", "Segment", "ShareFeed", "abandoned", "single_threaded"]
