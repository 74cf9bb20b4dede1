"""Group beam search over a stateful OpenVINO model, fed through `beam_idx`.

pip install openvino torch "transformers>=5.27"

`run` takes any model with the inputs that Optimum Intel exports. So that the example
needs no export tool, `stateful` converts distilgpt2 itself.
"""

import numpy as np
import openvino as ov
import torch
from openvino import opset13, passes
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import keras_samplers as ks

NAME = "distilbert/distilgpt2"
INPUTS = ["input_ids", "attention_mask", "position_ids", "beam_idx"]


def run(request, search, prompts):
    """Feeds the model's logits to `search` until it is done. Returns its result."""
    width = max(map(len, prompts))  # The prompts are padded on the left.
    ids = np.array([[0] * (width - len(p)) + p for p in prompts])
    mask = np.array([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
    beam_indices = np.arange(len(prompts), dtype="int32")
    request.reset_state()
    while not search.done:
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        feed = dict(zip(INPUTS, (ids, mask, positions, beam_indices), strict=True))
        tokens, beam_indices = search.step(request.infer(feed)[0][:, -1])
        ids = tokens[:, None].astype("int64")
        mask = np.concatenate([mask[beam_indices], np.ones_like(ids)], axis=1)
    return search.result()


class ExplicitCacheModel(torch.nn.Module):
    """A model whose cache is plain inputs and outputs, reordered by `beam_idx`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, beam_idx, *past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            keys = past[2 * layer].index_select(0, beam_idx)
            values = past[2 * layer + 1].index_select(0, beam_idx)
            cache.update(keys, values, layer)

        indices = torch.arange(mask.shape[1])
        is_causal = indices <= indices[-ids.shape[1] :, None]
        bias = torch.where(is_causal & (mask[:, None, None] > 0), 0.0, -1e9)
        output = self.model(
            ids, cache=cache, attention_mask=bias, position_ids=positions
        )
        present = [x for layer in cache.layers for x in (layer.keys, layer.values)]
        return output.logits, *present


def stateful(model):
    """Converts a GPT-2, and returns a request whose cache lives inside OpenVINO."""
    heads = model.config.n_head
    head_dim = model.config.n_embd // heads
    past = [torch.zeros(2, heads, 3, head_dim) for _ in range(2 * model.config.n_layer)]
    ids = torch.ones(2, 2, dtype=torch.int64)
    mask = torch.ones(2, 5, dtype=torch.int64)
    example = (ids, mask, ids.clone(), torch.arange(2, dtype=torch.int32), *past)
    shapes = [[-1, -1]] * 3 + [[-1]] + [[-1, heads, -1, head_dim]] * len(past)
    wrapper = ExplicitCacheModel(model).eval()
    graph = ov.convert_model(wrapper, example_input=example, input=shapes)
    for port, name in zip(graph.inputs, INPUTS, strict=False):
        port.set_names({name})
    # Each input of the cache is paired with the output that replaces it.
    pairs = list(zip(graph.get_parameters()[4:], graph.get_results()[1:], strict=True))
    passes.MakeStateful(pairs).run_on_model(graph)
    # A reset state is an empty cache, with a row for each prompt.
    rows = opset13.shape_of(graph.input("beam_idx"))
    shape = opset13.concat([rows, opset13.constant(np.int64([heads, 0, head_dim]))], 0)
    for op in graph.get_ops():
        if op.get_type_name() == "ReadValue":
            op.set_arguments([opset13.broadcast(np.float32(0), shape)])
    graph.validate_nodes_and_infer_types()
    in_float32 = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    return ov.compile_model(graph, "CPU", in_float32).create_infer_request()


def main():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    request = stateful(AutoModelForCausalLM.from_pretrained(NAME))
    prompts = tokenizer(["She opened the door and"]).input_ids
    sampler = ks.GroupBeamSampler(6, 3, no_repeat_ngram_size=2, num_return_sequences=3)
    search = sampler.start(prompts, 16, stop_token_ids=[tokenizer.eos_token_id])
    result = run(request, search, prompts)
    for ids, length in zip(result.token_ids[0], result.lengths[0], strict=True):
        print(tokenizer.decode(ids[:length].numpy().tolist()))


if __name__ == "__main__":
    main()
