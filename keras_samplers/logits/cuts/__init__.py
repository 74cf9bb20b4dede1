"""The cuts that follow min-p, and need the whole of what is left: one file for each."""

from keras_samplers.logits.cuts.base import Cut
from keras_samplers.logits.cuts.epsilon import Epsilon, Eta
from keras_samplers.logits.cuts.surprise import MaxSurprise
from keras_samplers.logits.cuts.typical import Typical
from keras_samplers.logits.cuts.xtc import Xtc

CUTS: tuple[Cut, ...] = (Typical(), Epsilon(), Eta(), Xtc(), MaxSurprise())
"""In the order in which they apply."""
