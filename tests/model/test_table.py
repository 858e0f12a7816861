"""How models are kept, saved and counted towards the limit on memory."""

import numpy as np

from streamfit.native.structs import address, aligned_copy
from streamfit.state import layouts
from tests.support.models import linear, models_for, trained

READERS = layouts.readers(layouts.LAYOUTS).models


def test_terms_count_towards_the_limit_until_their_model_goes():
    models, _ = trained(*linear(300), max_memory=1)
    assert models.may_grow(500_000)
    models.set_terms(None, aligned_copy(np.arange(80_000.0)))
    assert not models.may_grow(500_000)
    models.delete([None])
    assert models.may_grow(1_000_000)


def test_terms_are_saved_with_their_model():
    x, y = linear(300)
    models, copy = trained(x, y)[0], models_for(x)
    models.set_terms(None, aligned_copy(np.arange(1000.0)))
    copy.restore(None, models.export(None), READERS)
    terms = copy._entry(None).terms
    assert terms.tolist() == list(range(1000)) and copy._term_addresses[0] == address(terms)
    assert copy.export(None) == models.export(None)
