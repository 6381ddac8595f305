import dask
import pytest


@pytest.fixture(params=["direct", "relay"])
def route(request):
    """Every link with an end in this process takes this route."""
    with dask.config.set({"driftsync.pubsub.route": request.param}):
        yield request.param
