import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfit.comparison.matching import Matcher, Scores


def scores(identities):
    identities = np.array(identities, np.int64)
    return Scores(identities, *[identities * 1.0] * 5, np.zeros((len(identities), 2)))


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 9), max_size=6)] * 3), max_size=6))
def test_an_event_is_matched_as_often_as_every_try_has_it(batches):
    matcher, waiting, matched = Matcher(), [[], [], []], []
    for number, batch in enumerate(batches, 1):
        for pieces, identities in zip(waiting, batch, strict=True):
            pieces += [scores(identities)] if identities else []
        if found := matcher.take(waiting, is_final=number == len(batches)):
            assert found[0].y.tolist() == found[1].y.tolist() == found[2].y.tolist()
            matched += found[0].identity.tolist()
    given_to = [[event for batch in batches for event in batch[i]] for i in range(3)]
    for event in range(10):
        assert matched.count(event) == min(events.count(event) for events in given_to)
    for events, pieces in zip(given_to, waiting, strict=True):
        assert len(matched) + sum(map(len, pieces)) == len(events)
