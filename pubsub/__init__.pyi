from .ends import Pub, Sub

__all__ = ["Pub", "Sub"]
