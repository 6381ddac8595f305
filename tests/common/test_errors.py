import pickle

import pytest

from driftsync.coordinator import ClusterError


@pytest.mark.parametrize("args", [(), ("no workers",), (OSError("refused"),), ("code", 3)])
def test_a_public_error_takes_the_arguments_that_any_exception_does(args):
    error = ClusterError(*args)
    assert error.args == args
    assert str(pickle.loads(pickle.dumps(error))) == str(RuntimeError(*args))
