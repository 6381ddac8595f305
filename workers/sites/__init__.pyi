from .columns import is_missing as is_missing
from .columns import take as take
from .feeds import Segment as Segment
from .feeds import ShareFeed as ShareFeed
from .read_ahead import abandoned as abandoned
from .shuffle import Prepare as Prepare
from .threads import single_threaded as single_threaded
