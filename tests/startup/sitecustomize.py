"""Python runs this first in each process that the tests start, since the folder is on its path.

Most of those only import and do a little, and the collector would take half of their time. The
scripts that test how a fleet ends get a PYTHONPATH of their own, and so a plain exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
