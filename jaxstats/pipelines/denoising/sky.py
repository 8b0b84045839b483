"""Measure the sky under an aperture, from the pixels that hold no star."""

import numpy as np

_ROUNDS = 10
_STAR_FROM = 2.5  # robust standard deviations above the sky
_FOR_A_PLANE = 12  # pixels
_CROWDED = 0.05  # of the sky's level: the scatter of pixels that cannot all be empty


def sky_in_aperture(
    flux: np.ndarray, aperture: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return each cadence's sky, summed over the aperture, and whether the field is crowded.

    The sky is a plane, since scattered light has a gradient.
    """
    pixels = flux[:, outside].astype(np.float64)
    image = np.nanmedian(pixels, 0)
    places = np.dstack([np.ones(aperture.shape), *np.indices(aperture.shape)])
    places = places[..., : 3 if len(image) >= 2 * _FOR_A_PLANE else 1]
    design, empty = places[outside], np.ones(len(image), bool)
    for _ in range(_ROUNDS):
        # The fainter half is surely sky, whatever share of the rest is stars.
        excess = image - design @ np.linalg.lstsq(design[empty], image[empty])[0]
        middle = np.median(excess[empty])
        spread = 1.4826 * np.median(middle - excess[empty & (excess <= middle)])
        empty = excess <= max(middle + _STAR_FROM * spread, np.median(excess))
    weights = places[aperture].sum(0) @ np.linalg.pinv(design[empty])
    sky = np.where(np.isfinite(pixels), pixels, image)[:, empty] @ weights
    return sky, bool(spread > _CROWDED * abs(np.median(image[empty])))
