"""Which of an operator's partitions should move. A tick needs them all, so the busiest worker sets its pace."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

W = TypeVar("W", bound=Hashable)
# Loads are measured, and so vary. Partitions move only for a clear gain.
_TOLERATED, _LEAST_GAIN = 1.15, 0.05


def assign(loads: Mapping[int, float], owners: Mapping[int, W], workers: Sequence[W]) -> dict[int, W]:
    """Return an owner for each partition, with few changes. Those whose owner is not among the `workers` must move.

    >>> assign({0: 5, 1: 1, 2: 2, 3: 2}, {0: "a", 1: "b", 2: "a", 3: "gone"}, ["a", "b"])
    {0: 'a', 1: 'b', 2: 'b', 3: 'b'}
    """
    chosen = {partition: owner for partition, owner in owners.items() if owner in workers}
    totals = _totals(loads, chosen, workers)
    for partition in sorted(loads.keys() - chosen.keys(), key=lambda each: (-loads[each], each)):
        chosen[partition] = idlest = min(workers, key=totals.__getitem__)
        totals[idlest] += loads[partition]
    mean = sum(totals.values()) / len(workers)
    while totals[busiest := max(workers, key=totals.__getitem__)] > _TOLERATED * mean:
        gain, given, taken, other = max(_trades(loads, chosen, totals, busiest), key=lambda each: each[0])
        if gain < _LEAST_GAIN * mean:
            break
        chosen |= {given: other} if taken is None else {given: other, taken: busiest}
        totals = _totals(loads, chosen, workers)
    return dict(sorted(chosen.items()))


def _totals(loads: Mapping[int, float], owners: Mapping[int, W], workers: Sequence[W]) -> dict[W, float]:
    return {worker: sum(loads[each] for each in owners if owners[each] == worker) for worker in workers}


def _trades(
    loads: Mapping[int, float], owners: Mapping[int, W], totals: Mapping[W, float], busiest: W
) -> list[tuple[float, int, int | None, W]]:
    """Return each way to give a partition away, perhaps for another, with how much the busier of the two gains."""
    back = [(None, worker) for worker in totals] + [(each, owner) for each, owner in owners.items()]
    return [
        (min(shift, totals[busiest] - totals[other] - shift), given, taken, other)
        for given in owners
        if owners[given] == busiest
        for taken, other in back
        for shift in [loads[given] - (0 if taken is None else loads[taken])]
    ]
