from .metrics import Scoring as Scoring
from .metrics import fault_of as fault_of
from .monitor import Monitoring as Monitoring
from .monitor import SiteMonitor as SiteMonitor
