from .site import LoopSite as LoopSite
from .site import current_site as current_site
