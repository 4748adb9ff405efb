"""Which candidate to try next."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from tvm_cgra.target.plan import Plan
from tvm_cgra.tuning.choices import Choice, Choices, Option

_SIZES = frozenset({"panel_rows", "a_words", "b_words", "depth"})
"""The fields of a plan in which near-copies differ."""

# A score is the logarithm of the estimated cycles, so these are about fractions of the cycles.
_NOISE = 0.02
_PER_TRIAL_OF_THE_KIND = 0.1
_PER_TRIAL_OF_THE_FAMILY = 0.5
_PER_CHANGED_FIELD = 0.15


def proposals(
    options: Mapping[str, Sequence[Option]], tried: Sequence[Choices], best: Choices, seed: int
) -> Iterator[Choices]:
    """Untried variations of `best` in one nest, most promising first.

    They depend on nothing but the arguments, so a resumed run goes on as the first would have.
    """
    noise = random.Random(f"{seed} {len(tried)}")
    seen = {nest: {choices[nest] for choices in tried} for nest in options}

    def attention(nest: str) -> float:
        return len(seen[nest]) / math.sqrt(1 + options[nest][0].estimate)

    for nest in sorted(options, key=attention):
        penalty = _penalty(seen[nest], best[nest])
        scores = {
            option.choice: math.log1p(option.estimate) + penalty(option.choice)
            for option in options[nest]
            if option.choice not in seen[nest]
        }
        for choice in sorted(scores, key=lambda each: scores[each] + noise.gauss(0, _NOISE)):
            yield {**best, nest: choice}


def _penalty(seen: set[Choice], best: Choice) -> Callable[[Choice], float]:
    """In turn: trust the model on a new kind, try another family, and refine the best."""
    match len(seen) % 3:
        case 1:
            kinds = Counter(map(_kind, seen))
            return lambda choice: _PER_TRIAL_OF_THE_KIND * kinds[_kind(choice)]
        case 2:
            families = Counter(map(_family, seen))
            return lambda choice: _PER_TRIAL_OF_THE_FAMILY * families[_family(choice)]
    return lambda choice: _PER_CHANGED_FIELD * _distance(choice, best)


def _family(choice: Choice) -> Hashable:
    """What streams through which ports."""
    if not isinstance(choice, Plan):
        return choice
    return choice.rows, choice.columns, choice.order, choice.transposed, choice.pack_b


def _kind(choice: Choice) -> Hashable:
    if not isinstance(choice, Plan):
        return choice
    return tuple(value for name, value in vars(choice).items() if name not in _SIZES)


def _distance(one: Choice, other: Choice) -> int:
    """The fields that differ, all the sizes counting as one."""
    if not (isinstance(one, Plan) and isinstance(other, Plan)):
        return 0
    changed = {name for name, value in vars(one).items() if value != getattr(other, name)}
    return len(changed - _SIZES) + bool(changed & _SIZES)
