"""Tell which strand an A/T or C/G variant is written on, since its alleles cannot."""

from collections.abc import Callable
from typing import Any

import numpy as np

_Between = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the LD of two lists of variants
SILENT, SAME, OPPOSITE, PALINDROME = range(4)
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNIFORM = 0.01  # so few exceptions leave a locus on one strand
_CLEAR = 0.15  # how far from one half both frequencies must lie to decide
_STRAY = 0.02  # the share of other variants whose frequencies may contradict their alleles
_NEIGHBOURS, _SLACK = 20, 0.05
_AT_ONCE, _REACH = 64, 2000  # palindromes, and the variants on each side to look for neighbours in
_SURE = 5  # the log likelihood ratio that overturns a first decision


def complement(allele: str) -> str:
    """Return a base as the other strand has it. Longer alleles stay as they are."""
    return _COMPLEMENT.get(allele, allele)


def evidence(first: str, second: str, direction: int) -> int:
    """Return what a pair of alleles, matched in a `direction`, says about the strand."""
    if first not in _COMPLEMENT or second not in _COMPLEMENT:
        return SILENT
    return PALINDROME if _COMPLEMENT[first] == second else direction


def settle(
    sign: np.ndarray,
    strand: np.ndarray,
    frequency: np.ndarray,
    reference_frequency: np.ndarray,
    z: np.ndarray,
    between: _Between,
) -> np.ndarray:
    """Correct the palindromes' signs: by frequency, else by the locus's strand, else by LD.

    `sign` turns the effect allele, of the first frequency, into the reference's.
    """
    palindrome, opposite = strand == PALINDROME, (strand == OPPOSITE).sum()
    share = opposite / max(opposite + (strand == SAME).sum(), 1)
    leaning = np.stack([(frequency - 0.5) * sign, reference_frequency - 0.5])
    clear = (np.abs(leaning) > _CLEAR).all(0)
    contrary = leaning.prod(0) < 0
    # Frequencies that fail on the other variants are the minor allele's, or another population's.
    clear &= (contrary & clear & ~palindrome).sum() <= _STRAY * (clear & ~palindrome).sum()
    sign = np.where(palindrome & np.where(clear, contrary, share > 0.5), -sign, sign)
    if min(share, 1 - share) > _UNIFORM:
        doubtful = palindrome & ~clear
        odds = abs(np.log(share / (1 - share)))  # in favour of the commoner strand
        among = ~doubtful
        for _ in range(2):  # the second time, palindromes also vouch for each other
            support = _support(sign * z, between, np.flatnonzero(doubtful), np.flatnonzero(among))
            sign[doubtful] *= np.where(support + odds < 0, -1, 1)
            among, odds = np.ones_like(among), _SURE
    return sign


def _support(z: np.ndarray, between: _Between, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the log likelihood ratio of each row's z against its negative, given neighbours."""
    support = np.zeros(len(rows))
    for top in range(0, len(rows), _AT_ONCE):
        some = rows[top : top + _AT_ONCE]
        first, last = among.searchsorted(some[[0, -1]])
        around = among[max(first - _REACH, 0) : last + _REACH]
        support[top : top + _AT_ONCE] = _support_among(z, between, some, around)
    return support


def _support_among(z: np.ndarray, between: _Between, rows: np.ndarray, among: np.ndarray) -> Any:
    r = np.nan_to_num(between(rows, among))
    closeness = np.abs(r) - (rows[:, None] == among) * 2
    places = np.argsort(-closeness, 1)[:, : min(_NEIGHBOURS, len(among) - 1)]
    near, toward = among[places], np.take_along_axis(r, places, 1)
    distinct = np.unique(near)
    at, block = distinct.searchsorted(near), np.nan_to_num(between(distinct, distinct))
    covariance = block[at[:, :, None], at[:, None]] + _SLACK * np.eye(near.shape[1])
    weights = np.linalg.solve(covariance, toward[..., None])[..., 0]
    variance = np.maximum(1 + _SLACK - (weights * toward).sum(1), _SLACK)
    return 2 * z[rows] * (weights * z[near]).sum(1) / variance
