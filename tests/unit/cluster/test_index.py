import random
from collections import defaultdict

from cache.index import Multimap


def test_a_multimap_agrees_with_a_dict_of_sets():
    chance, multimap, model = random.Random(0), Multimap(), defaultdict(set)
    for _ in range(2000):
        key, value, verb = chance.randrange(3), chance.randrange(3), chance.choice(["add", "discard", "discard"])
        getattr(multimap, verb)(key, value)
        getattr(model[key], verb)(value)
        assert (multimap[key], key in multimap) == (model[key], bool(model[key]))
