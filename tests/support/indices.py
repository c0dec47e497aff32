"""NumPy's basic indices, at random."""


def random_index(rng, shape):
    """A tuple that fits `shape`. The ends of its ranges may lie outside."""

    def end(size):
        return None if rng.random() < 0.4 else int(rng.integers(-size - 2, size + 3))

    def term(size):
        kind = rng.random()
        if kind < 0.25 and size > 0:
            return int(rng.integers(-size, size))
        if kind < 0.5:
            return slice(None)
        return slice(end(size), end(size), [None, 1, -1, 2, -3, 33, 10**20][rng.integers(7)])

    terms = [term(size) for size in shape]
    first, last = sorted(rng.integers(0, len(shape) + 1, 2))
    terms = [terms, terms[:first], [*terms[:first], ..., *terms[last:]]][rng.integers(3)]
    if rng.random() < 0.2:
        terms.insert(rng.integers(len(terms) + 1), None)
    return tuple(terms)


def spell(index):
    """The index as it is written in a file's name."""

    def one(term):
        if isinstance(term, slice):
            parts = (term.start, term.stop, term.step)
            return ":".join("" if part is None else str(part) for part in parts)
        return "..." if term is ... else str(term)

    return f"[{', '.join(map(one, index)) or '()'}]"
