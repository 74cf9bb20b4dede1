"""From recordings to transcripts, for live models and exported files. No Keras."""
