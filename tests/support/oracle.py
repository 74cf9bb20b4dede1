"""A second implementation of the rules: float64 NumPy, sorting and brute force."""

import itertools

import numpy as np
from scipy import special, stats
from scipy.spatial import distance


def _keep(p, mask):
    p = np.where(mask, p, 0.0)
    return p / p.sum()


def _cut(p, order, share):
    """Keeps the shortest start of `order` whose probabilities reach `share`."""
    ahead = np.empty_like(p)
    ahead[order] = np.cumsum(p[order]) - p[order]
    return _keep(p, ahead < share - 1e-12)


def distribution(
    logits,
    temperature=1.0,
    top_k=None,
    top_p=None,
    min_p=None,
    typical_p=None,
    top_n_sigma=None,
    epsilon_cutoff=None,
    eta_cutoff=None,
    xtc_probability=None,
    xtc_threshold=0.1,
):
    """The probabilities that a random sampler with these settings draws from."""
    scores = np.where(np.isnan(logits), -np.inf, logits).astype("float64")
    if not np.isfinite(scores).any():
        return np.zeros_like(scores)
    order = np.argsort(-scores, kind="stable")
    if temperature == 0:
        return np.eye(len(scores))[order[0]]
    if top_n_sigma is not None:
        floor = scores.max() - top_n_sigma * scores[np.isfinite(scores)].std()
        scores = np.where(scores >= floor - 1e-9, scores, -np.inf)
    p = special.softmax(scores / temperature)
    if top_k is not None:
        p = _keep(p, np.isin(np.arange(len(p)), order[:top_k]))
    if top_p is not None and top_p < 1:
        p = _cut(p, order, top_p)
    if min_p is not None:
        p = _keep(p, p >= min_p * p.max() * (1 - 1e-9))
    if typical_p is not None and typical_p < 1:
        with np.errstate(divide="ignore"):
            gap = np.abs(-np.log(p) - stats.entropy(p))
        p = _cut(p, np.argsort(gap, kind="stable"), typical_p)
    if epsilon_cutoff is not None:
        p = _keep(p, p >= min(epsilon_cutoff, p.max()))
    if eta_cutoff is not None:
        floor = min(eta_cutoff, eta_cutoff**0.5 * np.exp(-stats.entropy(p)))
        p = _keep(p, p >= min(floor, p.max()))
    if xtc_probability is not None:
        top = [i for i in order if p[i] >= xtc_threshold * (1 - 1e-9)]
        cut = _keep(p, ~np.isin(np.arange(len(p)), top[:-1]))
        p = (1 - xtc_probability) * p + xtc_probability * cut
    return p


def mirostat(logits, mu, temperature=1.0):
    """The probabilities of one Mirostat step."""
    p = distribution(logits, temperature)
    return _keep(p, (p >= 2.0**-mu) | (np.arange(len(p)) == p.argmax()))


def dry(history, multiplier, base, allowed, breakers):
    """The DRY penalty of each token that has one."""
    penalties = {}
    for n in range(allowed, min(len(history), 64) + 1):
        if set(end := history[-n:]) & set(breakers):
            break
        for i in range(n, len(history)):
            if history[i - n : i] == end and history[i] not in breakers:
                penalties[history[i]] = multiplier * base ** (n - allowed)
    return penalties


def assert_follows(draws, probabilities):
    """Asserts that no draw is impossible, and that the counts pass chi-square."""
    probabilities = np.asarray(probabilities, "float64")
    counts = np.bincount(np.ravel(draws), minlength=len(probabilities))
    assert not counts[probabilities == 0].any()
    expected = probabilities / probabilities.sum() * counts.sum()
    # Rare outcomes are pooled, in order, so that each bin expects about 20.
    bins = (np.cumsum(expected) - expected / 2) // 20
    _, bins = np.unique(bins, return_inverse=True)
    observed, expected = (np.bincount(bins, x) for x in (counts, expected))
    real = expected > 0
    if real.sum() > 1:
        assert stats.chisquare(observed[real], expected[real]).pvalue > 1e-5


def log_probs(model, prompt, tokens):
    """The log-probability of each of `tokens`, in turn, after `prompt`."""
    return [
        special.log_softmax(model.logits([*prompt, *tokens[:i]]).astype("float64"))[t]
        for i, t in enumerate(tokens)
    ]


def greedy(model, prompt, steps, stop_ids=()):
    tokens = []
    while len(tokens) < steps and not (tokens and tokens[-1] in stop_ids):
        tokens.append(int(model.logits([*prompt, *tokens]).argmax()))
    return tokens


def all_sequences(model, prompt, steps, ends, normalize=lambda n: 1.0):
    """Every way to continue `prompt`, with its score, best first."""
    vocabulary = range(len(model.logits(prompt)))
    scored = [
        (sum(log_probs(model, prompt, tokens)) / normalize(n), list(tokens))
        for n in range(1, steps + 1)
        for tokens in itertools.product(vocabulary, repeat=n)
        if not any(ends(tokens[:i]) for i in range(1, n))
        if n == steps or ends(tokens)
    ]
    return sorted(scored, key=lambda pair: -pair[0])


def controlled(scores, history, generated, stop_ids=(), **settings):
    """Applies the penalties, biases and bans. `generated` is the end of `history`."""
    scores = np.array(scores, "float64")
    for token, bias in settings.get("logit_bias", {}).items():
        scores[token] += bias
    factor = settings.get("repetition_penalty", 1)
    for token in set(history):
        scores[token] *= 1 / factor if scores[token] > 0 else factor
    for token in set(generated):
        scores[token] -= settings.get("presence_penalty", 0)
        scores[token] -= settings.get("frequency_penalty", 0) * generated.count(token)
    defaults = {"multiplier": 0, "base": 1.75, "allowed_length": 2, "breaker_ids": ()}
    dry_settings = (settings.get(f"dry_{name}", x) for name, x in defaults.items())
    for token, cost in dry(list(history), *dry_settings).items():
        scores[token] -= cost
    if allowed := settings.get("allowed_token_ids"):
        scores[~np.isin(np.arange(len(scores)), allowed)] = -np.inf
    banned = [[token] for token in settings.get("banned_token_ids", ())]
    banned += settings.get("banned_sequences", ())
    if size := settings.get("no_repeat_ngram_size"):
        banned += [history[i : i + size] for i in range(len(history) - size + 1)]
    if len(generated) < settings.get("min_new_tokens", 0):
        banned += [[token] for token in stop_ids]
    for sequence in banned:
        if [*history, sequence[-1]][-len(sequence) :] == sequence:
            scores[sequence[-1]] = -np.inf
    return scores


def contrastive(model, prompt, steps, k, alpha, stop_ids=()):
    ids = list(prompt)
    while len(ids) < len(prompt) + steps:
        p = special.softmax(model.logits(ids))
        history = [model.state(ids[: i + 1]) for i in range(len(ids))]
        merits = {}
        for token in np.argsort(-p)[:k].tolist():
            distances = distance.cdist([model.state([*ids, token])], history, "cosine")
            merits[token] = (1 - alpha) * p[token] - alpha * (1 - distances).max()
        ids.append(max(merits, key=merits.get))
        if ids[-1] in stop_ids:
            break
    return ids[len(prompt) :]


def beam_search(model, prompt, steps, stop_ids, num_beams, **settings):
    """The finished hypotheses as `(score, tokens)`, best first."""
    power = settings["length_penalty"]
    early = settings["early_stopping"]
    live = [(0.0, [])]
    pool = []
    for n in range(1, steps + 1):
        candidates = []
        for total, tokens in live:
            history = [*prompt, *tokens]
            logits = model.logits(history).astype("float64") / settings["temperature"]
            scores = controlled(
                special.log_softmax(logits), history, tokens, stop_ids, **settings
            )
            candidates += [
                (total + x, [*tokens, i]) for i, x in enumerate(scores) if x > -np.inf
            ]
        candidates.sort(key=lambda pair: -pair[0])
        pool += [
            (total / n**power, tokens)
            for total, tokens in candidates[:num_beams]
            if tokens[-1] in stop_ids or n == steps
        ]
        pool = sorted(pool, key=lambda pair: -pair[0])[:num_beams]
        live = [pair for pair in candidates if pair[1][-1] not in stop_ids][:num_beams]
        if not live:
            break
        best_length = steps if early == "never" and power > 0 else n
        best_possible = live[0][0] / best_length**power
        if len(pool) == num_beams and (early is True or best_possible <= pool[-1][0]):
            break
    return pool
