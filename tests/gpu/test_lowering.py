"""What a GPU would be given, which can be seen without one."""

import pytest

from jax_sla import dense
from tests.dense.functions import FUNCTIONS
from tests.dense.support import ROUTINES, example
from tests.gpu.support import check_lowering
from tests.support import with_gradients


def test_every_public_function_is_covered():
    checked = {getattr(each.ours, "func", each.ours) for each in FUNCTIONS.values()}
    named = {getattr(dense, name) for name in ROUTINES}
    assert {getattr(dense, name) for name in dense.__all__} == checked | named | {dense.grouped}


@pytest.mark.parametrize("name", ROUTINES)
def test_a_routine_stays_on_the_device(platform, name):
    ours, _, arrays = example(name, (2,), dtype="complex64")
    targets = check_lowering(platform, ours, *arrays)
    assert len(targets) == (0 if name.startswith("he") else 1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_its_gradient_stay_on_the_device(platform, name):
    there_and_back = with_gradients(FUNCTIONS[name].ours)
    assert check_lowering(platform, there_and_back, *FUNCTIONS[name].arguments((2,), "float32"))


def test_a_group_stays_on_the_device(platform):
    matrices = [example("potrf", n=n)[2][0] for n in (3, 4, 3)]
    targets = check_lowering(platform, lambda each: dense.grouped(dense.potrf, each), matrices)
    assert targets == {f"jax_sla_{platform}_potrf"}
