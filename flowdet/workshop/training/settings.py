"""What a training run is asked to do. Free of torch, so that mistakes are refused before it loads."""

import math
from dataclasses import dataclass

from flowdet.errors import FlowdetError, did_you_mean

SIZES = ("t", "n", "s")
FUSIONS = ("add", "transformer")
DEFAULT_STEPS = 10_000
FINE_TUNING_RATE = 0.001
WARM_UP_STEPS = 100
DECAY_SHARE = 0.7
WIDE_CROP_SHARE = 0.3


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network again."""

    names: tuple[str, ...]
    size: str = "n"
    fusion: str = "add"

    def __post_init__(self) -> None:
        for option, value, choices in (("size", self.size, SIZES), ("fusion", self.fusion, FUSIONS)):
            if value not in choices:
                raise FlowdetError(f'--{option}: there is no "{value}". {did_you_mean(value, choices)}')
        if (self.size, self.fusion) == ("t", "transformer"):
            raise FlowdetError(
                "--size t adds its cameras once, early. Give --size n for --fusion transformer."
            )


@dataclass(frozen=True)
class Settings:
    """The budget is steps, which repeat exactly, or minutes, which end on time on any machine.

    Given both, whichever runs out first ends the run. The schedule follows the share that is spent.
    """

    steps: int | None = None
    minutes: float | None = None
    batch: int = 16
    crop: int = 256
    image_size: int = 640
    rate: float = 0.004
    seed: int = 0

    def __post_init__(self) -> None:
        for option, amount in (("steps", self.steps), ("minutes", self.minutes), ("rate", self.rate)):
            if amount is not None and not 0 < amount < math.inf:
                raise FlowdetError(f"--{option}: {amount} is no use. Give a number above 0.")
        for option, side in (("crop", self.crop), ("image-size", self.image_size)):
            if side < 64 or side % 32:
                raise FlowdetError(f"--{option}: {side} does not fit. Give a multiple of 32, from 64.")
        for option, count, least in (("batch", self.batch, 2), ("seed", self.seed, 0)):
            if count < least:
                raise FlowdetError(f"--{option}: {count} is too small. Give {least} or more.")

    def spent(self, step: int, seconds: float) -> float:
        """The share of the budget that is gone, from 0 to 1."""
        steps = self.steps or (math.inf if self.minutes else DEFAULT_STEPS)
        return min(max(step / steps, seconds / (60 * (self.minutes or math.inf))), 1)

    def rate_at(self, step: int, spent: float) -> float:
        """A short rise, a plateau, then a straight fall to almost nothing."""
        rise = max((step + 1) / WARM_UP_STEPS, 10 * spent)
        return self.rate * min(rise, 1, max((1 - spent) / DECAY_SHARE, 0.02))

    def shape_at(self, spent: float) -> tuple[int, int]:
        """Crops a batch, and their side. The last steps see wider views, nearer to whole frames."""
        wide = min(self.crop * 3 // 64 * 32, self.image_size)
        if spent < 1 - WIDE_CROP_SHARE or wide <= self.crop:
            return self.batch, self.crop
        return max(self.batch // 2, 2), wide
