"""Our recipe for when the biased images and labels are all there is.

It lets the training data set its strength: erase the easy evidence if it sits in one region or
colour; sieve if the task is suspiciously easy in some other way; otherwise leave well alone.
"""

from typing import Annotated

from nbhelpers.methods.base import CONFLICTING_PAIRS, Count, Method, Strength, register
from nbhelpers.methods.erasure import find_eraser
from nbhelpers.methods.weighted_sieve import WeightedSieve
from nbhelpers.pipeline import with_layers
from nbhelpers.training import Trainer

Share = Annotated[float, 0, 1]


@register("combined")
class Combined(Method):
    tuned_with = CONFLICTING_PAIRS
    precedence = 2

    epochs: Count = 12
    lr: Strength = 3e-3
    evidence_share: Share = 0.75  # an erasure must take this much of the linear evidence
    too_easy: Share = 0.96  # training accuracy after one epoch from which it sieves

    def train(self, trainer: Trainer) -> None:
        if (eraser := find_eraser(trainer.task.train, self.evidence_share)) is not None:
            trainer.history.append({"phase": "chose to erase"})
            trainer.use(with_layers(trainer.model, erase=eraser))
        elif trainer.blocks and self.is_too_easy(trainer.spare()):
            trainer.history.append({"phase": "chose to sieve"})
            return self.sieve(len(trainer.blocks)).train(trainer)
        else:
            trainer.history.append({"phase": "chose plain training"})
        return super().train(trainer)

    def is_too_easy(self, probe: Trainer) -> bool:
        Method(epochs=1, lr=self.lr).train(probe)
        return 1 - probe.mistakes().float().mean().item() >= self.too_easy

    def sieve(self, blocks: int) -> WeightedSieve:
        """The tuned sieve, its rates scaled as this method's `lr` is."""
        tuned, scale = WeightedSieve(), self.lr / Combined.lr
        return WeightedSieve(
            epochs=self.epochs,
            lr=scale * tuned.lr,
            forget_lr=scale * tuned.forget_lr,
            sieved_blocks=min(tuned.sieved_blocks, blocks),
        )
