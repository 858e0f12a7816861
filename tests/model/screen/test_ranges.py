import numpy as np

from streamfit.model import buffers
from streamfit.state.state import State
from tests.state.test_loading import version_1


def test_a_model_that_was_saved_without_ranges_gets_them_from_its_spreads():
    models = State.from_parts(version_1().items()).models
    fields = 1 + len(models.schema.features)
    for key in models.keys():  # noqa: SIM118
        paths = "screen.ranges.low", "preconditioner.centre", "screen.ranges.high"
        low, mean, high = (buffers.array(models.entry(key).buffer, p)[0, :fields] for p in paths)
        assert (low < mean).all() and np.allclose(high - mean, mean - low)
        precision = buffers.array(models.entry(key).buffer, "preconditioner.precision")
        assert np.allclose(((high - mean) * precision[0, :fields])[1:], 3)
