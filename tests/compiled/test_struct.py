import copy
import pickle

import numpy as np
import pytest

from streamreg.compiled import Floats, Saved, Struct, kernel


class Total(Struct):
    count: Saved[int]
    sums: Saved[Floats]
    weight: float = 1.0
    is_full: Saved[bool]

    @kernel
    def add(self, x):
        self.count += 1
        for k in range(len(self.sums)):
            self.sums[k] += self.weight * x
        self.is_full = self.count >= 2
        return self.is_full


class Idle(Struct):
    pass


class Totals(Struct):
    first: Saved[Total]
    members: tuple

    @kernel
    def add(self, x):
        return self.members.add(x)


def test_python_and_kernels_share_the_fields():
    total = Total(sums=np.zeros(2))
    assert not total.add(3.0)
    total.weight, total.sums = 0.5, np.ones(3)
    assert total.add(4.0)
    assert (total.count, total.is_full, total.sums.tolist()) == (2, True, [3, 3, 3])


def test_a_call_on_a_tuple_reaches_each_member_that_has_the_method():
    full, empty = Total(sums=np.zeros(1), count=5), Total(sums=np.zeros(1), weight=2.0)
    assert Totals(first=full, members=(full, Idle(), empty)).add(1.5)
    assert (full.sums[0], empty.sums[0], empty.is_full) == (1.5, 3, False)


def test_a_state_has_the_saved_fields_and_loads_into_a_wider_struct():
    narrow = Total(sums=np.array([1.0, 2.0]), count=7, weight=9.0, is_full=True)
    state = Totals(first=narrow, members=(narrow,)).state()
    assert state.keys() == {"first.count", "first.sums", "first.is_full"}
    wide = Total(sums=np.full(3, -1.0))
    Totals(first=wide, members=(wide,)).load(state)
    assert (wide.count, wide.is_full, wide.weight, wide.sums.tolist()) == (7, True, 1, [1, 2, -1])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_struct_is_never_copied_with_its_addresses(duplicate):
    with pytest.raises(TypeError, match="copy its state"):
        duplicate(Total(sums=np.zeros(1)))


def test_an_array_that_a_kernel_would_misread_is_refused():
    with pytest.raises(TypeError, match="sums"):
        Total(sums=np.zeros(4)[::2])
