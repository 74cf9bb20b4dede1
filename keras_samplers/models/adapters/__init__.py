"""An `Adapter` for each kind of model, which makes a `LanguageModel` of it."""
