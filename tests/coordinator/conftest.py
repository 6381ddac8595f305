import pytest


@pytest.fixture(params=["simulator", "dask"])
def where(request):
    """The keywords that put a run on each backend."""
    client = request.getfixturevalue("client") if request.param == "dask" else None
    return {"backend": request.param, "client": client}
