"""Makes the sampler that flags describe, or changes a stored one by them.

`settings/resolver.py` decides what the names and aliases mean.
"""

import keras_samplers as ks
from keras_samplers.arguments.checks import complaint
from keras_samplers.settings import resolver
from keras_samplers.settings.resolver import SamplerChoice, Values
from keras_samplers.settings.table import CUT_SAMPLERS, SAMPLERS, SETTINGS


def choose(
    name: str | None,
    settings: Values,
    saved: "ks.Sampler | None",
    has_draft_model: bool,
) -> "ks.Sampler":
    """The sampler `name`, or else the first that takes all the `settings`.

    Args:
        name: The value of `--sampler`.
        settings: The values of the other sampler flags.
        saved: The sampler of a `.keras` file. If there is no `name`, and it takes all
            the settings, the result is a copy of it with those changed.
        has_draft_model: Whether there is a `--draft-model`.
    """
    if saved is not None and name is None:
        ignores_draft = has_draft_model and not isinstance(saved, ks.SpeculativeSampler)
        if not ignores_draft and not _refused(saved, settings):
            return _amended(saved, settings)
    return _construct(resolver.choose(name, settings, has_draft_model))


def amend_checkpoint_sampler(sampler: "ks.Sampler", settings: Values) -> "ks.Sampler":
    """A copy of the sampler of `--sampler model`, with `settings` changed."""
    if refused := _refused(sampler, settings):
        raise ValueError(
            f"The model's own sampler, a {type(sampler).__name__}, does not take these "
            f"flags. Received: {resolver.flag_names(refused)}"
        )
    return _amended(sampler, settings)


def _construct(choice: SamplerChoice) -> "ks.Sampler":
    arguments = dict(choice.arguments)
    if choice.base is not None:
        arguments["base_sampler"] = _construct(choice.base)
    return getattr(ks, SAMPLERS[choice.name].class_name)(**arguments)


def _arguments_for(sampler: "ks.Sampler", settings: Values) -> Values:
    """`settings`, under the names that the constructor of `sampler` takes."""
    arguments = resolver.with_argument_names(type(sampler).__name__, settings)
    if not hasattr(sampler, "seed"):
        arguments.pop("seed", None)  # A seed is harmless where nothing is random.
    return arguments


def _refused(sampler: "ks.Sampler", settings: Values) -> list[str]:
    """The names of the settings that neither `sampler` nor its base can take."""
    accepted = set(sampler.get_config())
    if hasattr(sampler, "base_sampler"):
        accepted.update(*(SAMPLERS[name].arguments for name in CUT_SAMPLERS))
    return [name for name in _arguments_for(sampler, settings) if name not in accepted]


def _amended(sampler: "ks.Sampler", settings: Values) -> "ks.Sampler":
    """Returns a copy of `sampler` with `settings` changed, as `replace` does.

    A speculative sampler takes only the seed, the drafting and mode settings, and any
    that it has itself. The others go to its base sampler.
    """
    if not hasattr(sampler, "base_sampler"):
        return sampler.replace(**_arguments_for(sampler, settings))
    drafting_names = {*resolver.NOT_FOR_A_BASE_SAMPLER, "seed"}
    drafting_names.update(_settings_of(sampler))
    drafting = {name: settings[name] for name in settings if name in drafting_names}
    for_base = {name: settings[name] for name in settings if name not in drafting}
    base = sampler.base_sampler or ks.GreedySampler()
    if (base_name := drafting.pop("base_sampler", None)) is not None:
        if not isinstance(base_name, str):
            raise TypeError(complaint("base_sampler", "a sampler's name", base_name))
        base = _construct(resolver.choose(base_name, for_base))
    elif _refused(base, for_base):
        base = _with_more_cuts(base, for_base)
    else:
        base = _amended(base, for_base)
    return sampler.replace(**drafting, base_sampler=base)


def _with_more_cuts(base: "ks.Sampler", settings: Values) -> "ks.Sampler":
    """A `RandomSampler` that has the settings of `base`, changed by `settings`."""
    class_name = type(base).__name__
    merged = _settings_of(base) | _arguments_for(base, settings)
    cuts = {resolver.cut_name(class_name, name): merged[name] for name in merged}
    return ks.RandomSampler(**cuts)


def _settings_of(sampler: "ks.Sampler") -> Values:
    """Its settings that are in force, by the names that its constructor takes."""
    aliases = resolver.aliases_of(type(sampler).__name__)
    return {
        name: getattr(sampler, name)
        for name in sampler.get_config().keys() & {*SETTINGS, *aliases}
        if name in aliases or getattr(sampler, name) != SETTINGS[name].default
    }
