import pytest

from streamfit.errors import StreamfitError
from streamfit.runtime.group.keys import KeySet, refuse_split_keys
from tests.support.web import FedService


def test_a_key_is_split_only_while_two_partitions_have_a_model_for_it():
    first, second = (FedService(keyed=True).learn(9, keys=keys) for keys in ("abc", "b"))
    held = {0: KeySet(), 1: KeySet()}
    held[0].update(first.state.models)
    hashes = held[1].update(second.state.models)
    with pytest.raises(StreamfitError, match="'b' comes in partitions 0 and 1"):
        refuse_split_keys(1, hashes, held)
    first.state.delete_models(["b"])
    held[0].update(first.learn(1, keys="d").state.models)
    assert sorted(held[0].by_hash.values()) == ["a", "c", "d"]
    refuse_split_keys(1, hashes, held)
