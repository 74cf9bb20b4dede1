"""Beam search over distilgpt2 in PyTorch, which keeps its own cache.

pip install torch "transformers>=5.27"
"""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import keras_samplers as ks

NAME = "distilbert/distilgpt2"


@torch.no_grad()
def run(model, search, prompts):
    """Feeds the model's logits to `search` until it is done. Returns its result."""
    width = max(map(len, prompts))  # The prompts are padded on the left.
    ids = torch.tensor([[0] * (width - len(p)) + p for p in prompts])
    mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
    cache = None
    while not search.done:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, cache=cache, attention_mask=mask, position_ids=positions)
        tokens, beam_indices = map(torch.tensor, search.step(output.logits[:, -1]))
        cache = output.past_key_values
        cache.reorder_cache(beam_indices)
        ids = tokens[:, None]
        mask = torch.cat([mask[beam_indices], torch.ones_like(ids)], dim=1)
    return search.result()


def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME)
    prompts = tokenizer(["The capital of France is", "She opened"]).input_ids
    sampler = ks.BeamSampler(num_beams=4, no_repeat_ngram_size=2)
    search = sampler.start(prompts, 16, stop_token_ids=[tokenizer.eos_token_id])
    result = run(model, search, prompts)
    for ids, length in zip(result.token_ids[:, 0], result.lengths[:, 0], strict=True):
        print(tokenizer.decode(ids[:length].numpy().tolist()))


if __name__ == "__main__":
    main()
