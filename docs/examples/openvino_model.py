"""Group beam search over a stateful OpenVINO model, fed through `beam_idx`.

pip install openvino torch "transformers>=5.27"

`run` takes any model with the inputs that Optimum Intel exports. To need no export
tool, `stateful` converts distilgpt2 itself.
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
    """Drives `search` to its end, and returns its result."""
    width = max(map(len, prompts))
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


class Step(torch.nn.Module):
    """A model whose cache is plain inputs and outputs, reordered by `beam_idx`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, beam_idx, *past):
        cache = DynamicCache()
        for i in range(len(past) // 2):
            cache.update(
                *(x.index_select(0, beam_idx) for x in past[2 * i : 2 * i + 2]), i
            )

        places = torch.arange(mask.shape[1])
        seen = (places <= places[-ids.shape[1] :, None]) & (mask[:, None, None] > 0)
        bias = torch.where(seen, 0.0, -1e9)
        output = self.model(
            ids, cache=cache, attention_mask=bias, position_ids=positions
        )
        return output.logits, *(x for c in cache.layers for x in (c.keys, c.values))


def stateful(model):
    """An inference request whose cache lives inside OpenVINO."""
    heads, size = model.config.n_head, model.config.n_embd // model.config.n_head
    past = [torch.zeros(2, heads, 3, size) for _ in range(2 * model.config.n_layer)]
    ids, mask = torch.ones(2, 2, dtype=torch.int64), torch.ones(2, 5, dtype=torch.int64)
    example = (ids, mask, ids.clone(), torch.arange(2, dtype=torch.int32), *past)
    shapes = [[-1, -1]] * 3 + [[-1]] + [[-1, heads, -1, size]] * len(past)
    graph = ov.convert_model(Step(model).eval(), example_input=example, input=shapes)
    for port, name in zip(graph.inputs, INPUTS, strict=False):
        port.set_names({name})
    pairs = list(zip(graph.get_parameters()[4:], graph.get_results()[1:], strict=True))
    passes.MakeStateful(pairs).run_on_model(graph)
    # A reset state is an empty cache, with a row for each prompt.
    rows = opset13.shape_of(graph.input("beam_idx"))
    shape = opset13.concat([rows, opset13.constant(np.int64([heads, 0, size]))], 0)
    for op in graph.get_ops():
        if op.get_type_name() == "ReadValue":
            op.set_arguments([opset13.broadcast(np.float32(0), shape)])
    graph.validate_nodes_and_infer_types()
    exact = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    return ov.compile_model(graph, "CPU", exact).create_infer_request()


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
