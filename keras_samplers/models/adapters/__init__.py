"""An `Adapter` for each kind of model, which presents it as a `LanguageModel`.

`choice.py` picks one for a model. Those for KerasHub's tasks are in `keras_hub/`.
"""
