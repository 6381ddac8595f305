import dataclasses

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from driftsync.protocol import messages as m
from driftsync.protocol import wire

counts = st.sampled_from([0, 1]) | st.integers(0, 2**64)
positions = st.lists(counts, max_size=4).map(tuple)
FIELDS = {
    "int": counts,
    "bool": st.booleans(),
    "float": st.floats(width=32, allow_nan=False),
    "Double": st.floats(allow_nan=False),
    "Packed": st.lists(st.binary(max_size=300) | st.just(bytes(2**17)), min_size=1, max_size=3),
    "Status": st.sampled_from(m.Status),
    "Position": positions,
    "Logs": st.lists(st.tuples(st.text(max_size=5), st.floats(width=32, allow_nan=False))).map(
        tuple
    ),
    "bytes": st.binary(max_size=300),
    "Changes": st.lists(
        st.builds(
            m.Change, *[st.integers(0, 2**63)] * 2, *[st.floats(allow_nan=False)] * 2, st.booleans()
        )
    ).map(tuple),
    "Mark": st.builds(m.Mark, positions, counts, counts),
}
messages = st.one_of(
    st.builds(kind, *(FIELDS[field.type] for field in dataclasses.fields(kind)))
    for kind in wire.KINDS
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(messages)
def test_every_message_survives_the_wire(message):
    assert wire.decode(wire.encode(message)) == message


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(min_value=-1e38, max_value=1e38))
def test_rounding_up_gives_the_next_float32(value):
    rounded = wire.round_up(value)
    assert float(np.float32(rounded)) == rounded >= value
    assert float(np.nextafter(np.float32(rounded), np.float32(-np.inf))) < value
