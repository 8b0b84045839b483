"""Blocks of replicates: in lanes on a CPU, and on an accelerator that a CPU device stands for."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxstats
from jaxstats import Condition, Method, Study
from jaxstats.runner import hardware
from jaxstats.study import engine, program, replicates
from jaxstats.study.jaxprs import steps_within
from jaxstats.study.lanes import map_in_lanes
from jaxstats.study.stragglers import with_narrowing_loops

SHARED = np.arange(12.0).reshape(3, 4)


def shapes(i):
    x = jnp.sin(i + SHARED)
    moved = x.T.reshape(2, 6)[::-1, 1::2], x[None, :, :1].squeeze(0), jnp.split(x, [1], 1)
    return moved, jnp.concatenate([x, SHARED]), x[np.array([2, 0])], x[:, i % 4], jnp.sort(x), 3


def arithmetic(i):
    x = jnp.cos(i * SHARED)
    stack = jnp.stack([x, x**2])
    products = x @ SHARED.T, SHARED[0] @ x[0], jnp.einsum("kij,klj->kli", stack, stack[:, :2])
    reduced = x.sum(0), x.max(), x.argmin(1), (x > 0).all(0), x.cumsum(1), x[:0].sum()
    return products, reduced, jnp.where(i > 2, x, jnp.exp(x)), (x > 0) @ (x.T > 0), x.view(np.int32)


def control(i):
    halved = lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] // 2, s[1] + SHARED), (i, SHARED))
    scanned = lax.scan(
        lambda c, x: (c * x[0] + x[1], c), 1.0, (SHARED[0], i + SHARED[1]), None, True
    )
    branches = [lambda: SHARED[0], lambda: i * SHARED[1], lambda: -SHARED[2]]
    return halved, scanned, lax.switch(i % 3, branches), jnp.diag(i + SHARED)


def draws(i):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(7), i), (2, 2))
    bits = [jax.random.bits(keys[0, 1], (2, 3), f"uint{width}") for width in (8, 32, 64)]
    other = jax.random.fold_in(jax.random.key(7, impl="unsafe_rbg"), 1)
    inner = jax.vmap(jax.random.uniform)(keys[1])
    return bits, jax.random.key_data(keys), inner, jax.random.normal(other) + i


def legacy_draws(i):
    with jax.threefry_partitionable(False):
        return jax.random.bits(jax.random.fold_in(jax.random.key(7), i), (3,))


@pytest.mark.parametrize("function", [shapes, arithmetic, control, draws, legacy_draws])
def test_lanes_give_what_each_replicate_gives_alone(x64, function):
    items, alone = np.arange(7, dtype=np.uint32), jax.jit(function)
    expected = jax.tree.map(lambda *each: np.stack(each), *map(alone, items))
    found = jax.jit(lambda items: map_in_lanes(function, items))(items)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, 1e-13, 1e-13, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_slow_fit_goes_on_in_a_narrow_batch():
    widths = []

    def note(i):
        widths.append(i.size)
        return i + 1

    def fit(steps):
        def step(state):
            i = jax.pure_callback(note, state[0], state[0], vmap_method="expand_dims")
            return i, state[1] + steps

        return jax.jit(lambda: lax.while_loop(lambda s: s[0] < steps, step, (0, 0)))()[1]

    steps = np.full(1024, 3, np.int32)
    steps[[0, 77]], steps[100:200] = [40, 50], 9
    closed = jax.make_jaxpr(fit)(steps[0])
    narrowing = with_narrowing_loops(closed)
    (found,) = jax.jit(jax.vmap(lambda n: jax.core.eval_jaxpr(narrowing, closed.consts, n)))(steps)
    np.testing.assert_array_equal(found, steps**2)
    assert widths == [1024] * 3 + [128] * 6 + [16] * 41


def _mean(x):
    """A fit whose steps depend on its data, after a loop whose steps do not."""
    x = lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * 2), (0, x))[1]
    return lax.while_loop(lambda m: abs(m) > 0.1, lambda m: m / 2, x.mean())


METHODS = {"m": Method(_mean, lambda _, m: {"m": m})}
STUDY = Study("", [Condition(lambda key: jax.random.normal(key, (3,)), METHODS)])


@dataclasses.dataclass
class Card:
    """What the simulated accelerators are like, and what was compiled for them."""

    count: int = 1
    memory: int = 2**36
    widest: int = 2**30  # beyond which a block runs out of memory
    widths: list[int] = dataclasses.field(default_factory=list)


@pytest.fixture
def card(monkeypatch):
    card, compile_, cpu = Card(), program.Program._compile, hardware.find_hardware("cpu")

    def find_hardware(*_, **__):
        return dataclasses.replace(cpu, device="gpu", memory=card.memory)

    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: while trying to allocate")

    def compiling(self, device, block, numbers):
        card.widths.append(block.width)
        if block.width > card.widest:
            return exhausted, False
        return compile_(self, device, block, numbers)

    for module in (engine, hardware):
        monkeypatch.setattr(module, "find_hardware", find_hardware)
    for module in (engine, program, replicates):
        monkeypatch.setattr(module, "local_devices", lambda _: jax.devices("cpu")[:1] * card.count)
    monkeypatch.setattr(program.Program, "_compile", compiling)
    yield card
    program._cached.cache_clear()


@pytest.fixture(scope="module")
def on_cpu():
    return jaxstats.run_study(STUDY, replicates=1000, device="cpu").summary


@pytest.mark.parametrize(
    ("changes", "chunk_size", "widths"),
    [
        ({}, None, [1024]),
        ({}, 300, [300] * 4),
        ({"count": 4}, None, [256] * 4),
        ({"memory": 2**20}, None, [256] * 4),
    ],
)
def test_an_accelerators_block_follows_the_work_and_its_memory(
    on_cpu, card, changes, chunk_size, widths
):
    vars(card).update(changes)
    assert jaxstats.run_study(STUDY, replicates=1000, chunk_size=chunk_size).summary == on_cpu
    assert card.widths == widths


def test_running_out_of_memory_narrows_the_block(on_cpu, card):
    card.widest = 100
    with pytest.warns(UserWarning, match="ran out of memory"):
        assert jaxstats.run_study(STUDY, replicates=1000, chunk_size=300).summary == on_cpu
    assert card.widths == [300, 150] + [75] * 4
    card.widest = 0
    with pytest.warns(UserWarning, match="ran out"), pytest.raises(MemoryError, match="One repl"):
        jaxstats.run_study(STUDY, replicates=2)


def test_a_real_failure_to_allocate_is_recognised():
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        jnp.zeros((2**25, 2**25), np.int8).block_until_ready()
    assert hardware.out_of_memory(raised.value)


def test_susie_on_an_accelerator_narrows_and_gives_the_cpus_sets(request):
    def sets():
        return jaxstats.run_study("susie-five-variable", replicates=128).credible_sets

    expected = sets()
    request.getfixturevalue("card")
    assert sets().equals(expected)


def test_susies_loop_narrows_in_a_program_for_cuda(x64):
    (condition,) = jaxstats.load_study("susie-five-variable").conditions
    gpu = dataclasses.replace(hardware.find_hardware("cpu"), device="gpu", memory=2**36)
    each = replicates.Replicates(condition, 1, gpu, 1024)
    made, numbers = each._program(["susie"]), [step._numbers for step in each._steps(["susie"])]
    chunk = jax.jit(made._chunk_of(made.block))
    traced = chunk.trace(numbers, np.zeros(2, np.uint32), np.uint32(0), np.int32(1))
    loops = (s for s in steps_within(traced.jaxpr) if s.primitive.name == "while")
    states = {name.aval.shape for name in itertools.chain(*(loop.outvars for loop in loops))}
    assert {(1024, 2, 5), (128, 2, 5), (16, 2, 5)} <= states
    assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()
