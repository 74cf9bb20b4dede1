"""Samplers and settings that are drawn at random, for the property tests."""

import keras_samplers as ks
from keras_samplers.samplers.registry import CLASSES


def pick(rng, *options):
    return options[rng.integers(len(options))]


def some(rng, **options):
    """Keeps each keyword half of the time."""
    return {name: x for name, x in options.items() if rng.random() < 0.5}


def random_controls(rng, vocab_size):
    def ids(count):
        return rng.choice(vocab_size, count, replace=False).tolist()

    return some(
        rng,
        repetition_penalty=rng.uniform(0.5, 2),
        presence_penalty=rng.normal(),
        frequency_penalty=rng.normal(),
        no_repeat_ngram_size=pick(rng, 1, 2, 3),
        min_new_tokens=pick(rng, 1, 3),
        logit_bias=dict(zip(ids(2), rng.normal(size=2).tolist(), strict=True)),
        banned_token_ids=ids(2),
        banned_sequences=[ids(2), ids(3)],
        allowed_token_ids=ids(vocab_size - vocab_size // 4),
        dry_multiplier=rng.uniform(0.2, 3),
        dry_base=rng.uniform(1, 2),
        dry_allowed_length=pick(rng, 1, 1, 3),
        dry_breaker_ids=ids(1),
    )


def random_cuts(rng, vocab_size):
    return some(
        rng,
        temperature=pick(rng, 0.0, 0.3, 0.8, 2.5),
        top_k=int(rng.integers(1, vocab_size + 3) ** rng.uniform(0.5, 1)),
        top_p=rng.uniform(0.05, 0.99),
        min_p=rng.uniform(0, 0.3),
        typical_p=rng.uniform(0.2, 0.99),
        top_n_sigma=rng.uniform(0.5, 3),
        epsilon_cutoff=rng.uniform(0, 2) / vocab_size,
        eta_cutoff=rng.uniform(0, 0.1),
        xtc_probability=pick(rng, rng.random(), 1.0),
        xtc_threshold=rng.uniform(0.01, 0.2),
    )


def random_sampler(rng, name, vocab_size, mode):
    """Returns a sampler, and the shared keywords that it was given."""
    controls = random_controls(rng, vocab_size)
    drawn = {"seed": int(rng.integers(99)), "temperature": rng.uniform(0.5, 2)}
    beams = {
        "length_penalty": pick(rng, -0.5, 0.0, 1.0, 2.0),
        "early_stopping": pick(rng, True, False, "never"),
        "temperature": pick(rng, 0.7, 1.0),
        "num_return_sequences": pick(rng, 1, 2),
    }
    base = ks.RandomSampler(**random_cuts(rng, vocab_size), **controls)
    settings = {
        "greedy": {},
        "random": random_cuts(rng, vocab_size),
        "top_k": drawn | {"k": pick(rng, 2, 5, 99)},
        "top_p": drawn | {"p": rng.uniform(0.1, 1), "num_return_sequences": 2},
        "min_p": drawn | {"p": rng.uniform(0, 0.5)},
        "mirostat": drawn | {"tau": rng.uniform(0.5, 4), "eta": rng.random()},
        "beam": beams | {"num_beams": pick(rng, 2, 3, 5)},
        "group_beam": beams | {"num_beams": 4, "num_groups": 2},
        "contrastive": {"k": pick(rng, 2, 4), "alpha": rng.random()},
    }.get(name)
    if settings is None:
        return CLASSES[name](pick(rng, 1, 3), base_sampler=base, **mode), controls
    return CLASSES[name](**settings, **controls, **mode), controls
