"""The cuts that come after min-p. Each needs all the probabilities that are left."""

from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.cuts.epsilon import Epsilon, Eta
from keras_samplers.logits.cuts.surprise import MaxSurprise
from keras_samplers.logits.cuts.typical import Typical
from keras_samplers.logits.cuts.xtc import Xtc

CUTS: tuple[Cut, ...] = (Typical(), Epsilon(), Eta(), Xtc(), MaxSurprise())
"""All the cuts, in the order in which they apply. List a new one here."""
