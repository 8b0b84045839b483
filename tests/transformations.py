"""Check that a core function survives what research code does to it."""

import re

import jax
import numpy as np
from jax.sharding import AxisType, PartitionSpec


def assert_same(found, expected):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=2e-3, equal_nan=False)


def check_strict_settings(function, shared, own):
    """Call it eagerly, so that every kernel's results are searched for NaN. Returns the result."""
    with (
        jax.debug_nans(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        return jax.block_until_ready(function(shared, own))


def sharded(function):
    """Map over two members, on two devices if there are two. None varies along a second axis."""
    mesh = jax.make_mesh(
        (min(jax.device_count(), 2), 1), ("members", "other"), (AxisType.Auto,) * 2
    )

    def one(shared, members):
        return jax.lax.map(lambda own: function(shared, own), members)

    split = PartitionSpec("members")
    return jax.shard_map(one, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split)


def check_all(function, shared, pair):
    """`function(shared, own)` gets each member of `pair` as `own`. One program is mapped
    and exported, so that it compiles once.
    """
    expected = [check_strict_settings(function, shared, own) for own in pair]
    stacked, together = (jax.tree.map(lambda *x: np.stack(x), *both) for both in (pair, expected))
    stored = jax.export.export(jax.jit(sharded(function)))(shared, stacked).serialize()
    assert_same(jax.export.deserialize(stored).call(shared, stacked), together)


def check_gradient(loss, shared, pair):
    """Check the gradients of `loss(shared, own)`, in both arguments, likewise."""
    gradient = jax.grad(loss, (0, 1))
    (first, own), (second, other) = (check_strict_settings(gradient, shared, own) for own in pair)
    summed = jax.grad(lambda *given: sharded(loss)(*given).sum(), (0, 1))
    assert_same(jax.jit(summed)(shared, np.stack(pair)), (first + second, np.stack([own, other])))
    assert imprecise_products(gradient, shared, pair[0]) == []


def imprecise_products(function, *arguments):
    """Return the products that a GPU would compute in TF32."""
    program = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products
    return [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line]
