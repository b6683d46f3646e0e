"""Objects as no schema would allow them."""

import copy


def damaged(value):
    """Copies of `value`, each with one part replaced by something of another shape."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for replacement in (None, True, 1.5, "²", [], [None, [1]], {"x": {}}, *damaged(value[key])):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed
