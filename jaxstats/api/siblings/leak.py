"""Recognise siblings that hold faint copies of the target's own signal.

No statistic can tell such a copy from shared noise, but for fluxes and counts its size can.
Additive noise moves every series by a like amount, multiplicative noise by a like fraction,
and motion takes from one what it gives to another. Light that spills from the target moves
the siblings by amounts, and by fractions, far smaller than its own.
"""

import numpy as np

from jaxstats.api.arrays import Array

_LEAST_SIBLINGS = 8  # fewer are more likely to be unlike instruments than pixels or stars
_AMOUNT = 0.1  # no sibling moves by this share of the target's movement
_FRACTION = 0.5  # and three quarters move less than this share as far, for their level
_AGREEMENT = 0.8  # the net share of movement that goes the target's way, counting the largest most


class LeakError(ValueError):
    """The correction would remove the target's own variation."""


def refuse_leak(target: Array, noise: Array, siblings: Array, *, pixels: bool = False) -> None:
    """Raise if most of the target's variation was removed, and it looks like its own.

    A space telescope's `pixels` see no clouds. So for them it is also a leak when the siblings
    brighten in proportion to the target, as its wings do once the background is subtracted.
    """
    rows = ~np.isnan(noise)
    target, noise, siblings = target[rows], noise[rows], siblings[rows]
    siblings = siblings[:, np.nansum(siblings, 0) > 0]
    if siblings.shape[1] < _LEAST_SIBLINGS or not len(target) or target.min() <= 0:
        return
    target, noise, siblings = (values / target.max() for values in (target, noise, siblings))
    levels = np.nanmean(siblings, 0)
    changes = np.column_stack([target - target.mean(), noise, np.nan_to_num(siblings - levels)])
    # A changing background, seen best in the faintest siblings, could hide the pattern.
    background = changes[:, 2:][:, levels <= np.quantile(levels, 0.25)].mean(1, keepdims=True)
    for columns in (changes, changes - background @ np.linalg.lstsq(background, changes)[0]):
        whole, removed = columns[:, 0], columns[:, 1]
        if removed @ removed <= whole @ whole / 2:
            continue
        slopes = removed @ columns[:, 2:] / (removed @ removed)
        amount = np.abs(slopes).max()
        fraction = np.quantile(np.abs(slopes) / levels, 0.75) * target.mean()
        in_step = (slopes**3).sum() > _AGREEMENT * np.abs(slopes**3).sum()
        if amount < _AMOUNT and (fraction < _FRACTION or (pixels and in_step)):
            raise LeakError(
                "The siblings seem to carry the target's own signal, which the correction would "
                f"erase: the target varies by {removed.std() / target.mean():.2%} (rms), and no "
                f"sibling moves by more than {amount:.1%} of that amount, too little for shared "
                "noise. Choose siblings further from the target, or use the method "
                '"mean", which amplifies nothing. If this is shared noise after all, pass '
                "check_leak=False (--no-check-leak)."
            )
