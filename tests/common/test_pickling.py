import pickle
import sys
import threading
import traceback
from types import ModuleType

from driftsync.common.pickling import PackedError


def sent(error):
    try:
        raise error from KeyError("beneath")
    except Exception as raised:
        return pickle.loads(pickle.dumps(PackedError.of(raised)))


def test_an_exception_keeps_its_class_its_frames_and_its_cause():
    error = sent(OverflowError("too big")).unpack()
    assert (repr(error), repr(error.__cause__)) == (
        "OverflowError('too big')",
        "KeyError('beneath')",
    )
    assert traceback.extract_tb(error.__traceback__)[-1].name == "sent"


def test_one_that_cannot_be_pickled_arrives_as_its_traceback():
    packed = sent(OverflowError("stuck", threading.Lock()))
    assert "can't be pickled" in packed.summary
    assert "OverflowError: ('stuck'" in str(packed.unpack())


def test_so_does_one_whose_class_only_the_sender_has(monkeypatch):
    module = ModuleType("only_there")
    module.Odd = type("Odd", (Exception,), {"__module__": module.__name__})
    with monkeypatch.context() as sender:
        sender.setitem(sys.modules, module.__name__, module)
        packed = sent(module.Odd("far away"))
    text = str(packed.unpack())
    assert "Odd: far away" in text
    assert "can't be unpickled here: No module named 'only_there'" in text
