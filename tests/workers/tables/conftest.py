from .samples import small_pieces  # noqa: F401
