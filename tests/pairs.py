"""Parametrises a test with fewer cases than a product, since each case compiles a program."""

import itertools

import pytest


def covering_rows(sizes):
    """Few rows of indices that hold every pair. Each is the one that adds the most new pairs."""

    def pairs_in(row):
        return set(itertools.combinations(enumerate(row), 2))

    candidates = {row: pairs_in(row) for row in itertools.product(*map(range, sizes))}
    if len(sizes) < 3:
        return list(candidates)
    missing, rows = set().union(*candidates.values()), []
    while missing:
        rows.append(max(candidates, key=lambda row: len(candidates[row] & missing)))
        missing -= candidates[rows[-1]]
    return sorted(rows)


def each_pair(**parameters):
    """Like a product of `parametrize` marks, with far fewer cases from three parameters on."""
    values = [list(each) for each in parameters.values()]
    cases = [
        tuple(each[k] for each, k in zip(values, row, strict=True))
        for row in covering_rows([len(each) for each in values])
    ]
    return pytest.mark.parametrize(tuple(parameters), cases)


def rows_of_each_value(columns):
    rows = zip(*map(itertools.cycle, columns), strict=False)
    return list(itertools.islice(rows, max(map(len, columns))))


def each_value(**parameters):
    """As few cases as hold every value, for parameters that have no bearing on each other."""
    return pytest.mark.parametrize(tuple(parameters), rows_of_each_value(parameters.values()))
