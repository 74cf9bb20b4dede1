"""Passages for the benchmarks that need real text. A model wrote them for this."""

from pathlib import Path

PROSE = Path(__file__).with_name("prose.txt").read_text("utf-8")

TEXT = (
    "The lighthouse keeper had not seen a ship for nine days. On the tenth morning a "
    "small boat came out of the fog, and in it sat a woman with a box of maps. She "
    "said that the coast had moved, that every chart was wrong by half a mile, and "
    "that somebody had to climb the tower and measure the stars again. He made tea, "
    "found his old notebook, and told her that the stairs had two hundred steps. By "
    "evening they had filled eleven pages, and the wind had turned to the north."
)
