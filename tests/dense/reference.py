"""SciPy's LAPACK with the signatures of `sla.dense`, one member at a time. `b` holds columns."""

import functools

import numpy as np
import scipy.linalg

from tests.support import adjoint

_COMPLEX_NAMES = {"sy": "he", "or": "un"}


def lapack(name, first, *arguments, **options):
    if first.dtype.kind == "c":
        name = _COMPLEX_NAMES.get(name[:2], name[:2]) + name[2:]
    return scipy.linalg.get_lapack_funcs(name, [first])(first, *arguments, **options)


def batched(*ranks):
    """Maps a function over broadcast batch axes. `ranks` counts each argument's other axes."""

    def decorate(function):
        @functools.wraps(function)
        def mapped(*arrays, **options):
            pairs = [(np.asarray(a), np.ndim(a) - r) for a, r in zip(arrays, ranks, strict=True)]
            batch = np.broadcast_shapes(*(a.shape[:split] for a, split in pairs))
            full = [np.broadcast_to(a, batch + a.shape[split:]) for a, split in pairs]
            members = [function(*(a[i].copy() for a in full), **options) for i in np.ndindex(batch)]

            def joined(parts):
                return np.stack(parts).reshape(batch + np.shape(parts[0]))

            if isinstance(members[0], tuple):
                return tuple(map(joined, zip(*members, strict=True)))
            return joined(members)

        return mapped

    return decorate


def triangle(a, lower):
    return np.tril(a) if lower else np.triu(a)


def transposed(a, trans):
    return {"N": a, "T": a.mT, "C": adjoint(a)}[trans]


@batched(2)
def getrf(a):
    return lapack("getrf", a)


@batched(2, 1, 2)
def getrs(lu, pivots, b, trans="N"):
    return lapack("getrs", lu, pivots, b, trans="NTC".index(trans))[0]


@batched(2, 1)
def getri(lu, pivots):
    return lapack("getri", lu, pivots)


@batched(2)
def potrf(a, lower=True):
    return lapack("potrf", a, lower=lower)


@batched(2, 2)
def potrs(c, b, lower=True):
    return lapack("potrs", c, b, lower=lower)[0]


@batched(2, 2)
def trtrs(a, b, lower, trans="N", unit_diagonal=False):
    return lapack("trtrs", a, b, lower=lower, trans="NTC".index(trans), unitdiag=unit_diagonal)


@batched(2)
def hetrf(a, lower=True):
    ld, pivots, info = lapack("sytrf", a, lower=lower)
    return triangle(ld, lower), pivots, info


@batched(2, 1, 2)
def hetrs(ld, pivots, b, lower=True):
    return lapack("sytrs", ld, pivots, b, lower=lower)[0]


@batched(2)
def geqrf(a):
    return lapack("geqrf", a)[:2]


@batched(2)
def gerqf(a):
    return lapack("gerqf", a)[:2]


@batched(2, 1)
def orgqr(qr, tau, mode="reduced"):
    width = len(qr) if mode == "complete" else min(qr.shape)
    return lapack("orgqr", np.pad(qr[:, : len(tau)], [(0, 0), (0, width - len(tau))]), tau)[0]


@batched(2, 1)
def orgrq(rq, tau):
    """The complete Q."""
    return lapack("orgrq", np.pad(rq[-len(tau) :], [(rq.shape[1] - len(tau), 0), (0, 0)]), tau)[0]


def _multiply(q, c, side="L", trans="N"):
    return transposed(q, trans) @ c if side == "L" else c @ transposed(q, trans)


def ormqr(qr, tau, c, **options):
    return _multiply(orgqr(qr, tau, mode="complete"), c, **options)


def ormrq(rq, tau, c, **options):
    return _multiply(orgrq(rq, tau), c, **options)
