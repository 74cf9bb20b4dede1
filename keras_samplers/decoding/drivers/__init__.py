"""The ways to call a sampler directly, without a `Generator`.

| The user's call | Module |
| --- | --- |
| `sampler.decode(next, ...)` and `sampler(next, ...)` | `next_form` |
| `sampler(prompt, token_probability_fn, max_length)` | `short_form` |
| `sampler.start(...)` | `external` |
| `sampler.sample(logits)` and `sampler.distribution(logits)` | `one_step` |

The first two run their loop through `whole_loop`. All get their programs from `shared`.
"""
