// Runs a file that keras_samplers exported with `target="web"`.
import { Tokenizer } from "@huggingface/tokenizers";
import { Tensor, loadAndCompile } from "@litertjs/core";

/** Reads the JSON in the file's metadata from the flatbuffer, since LiteRT.js does not expose it. */
function readManifest(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const follow = (at) => at + view.getUint32(at, true);
  const field = (table, number) => {
    const vtable = table - view.getInt32(table, true);
    return follow(table + view.getUint16(vtable + 4 + 2 * number, true));
  };
  const size = (vector) => view.getUint32(vector, true);
  const tables = (vector) => Array.from({ length: size(vector) }, (_, i) => follow(vector + 4 + 4 * i));
  const text = (vector) => new TextDecoder().decode(bytes.subarray(vector + 4, vector + 4 + size(vector)));

  // In the schema, a model's field 4 has the buffers, and field 6 the metadata.
  const model = follow(0);
  const entry = tables(field(model, 6)).find((x) => text(field(x, 0)) === "keras_samplers");
  if (entry === undefined) throw new Error("keras_samplers did not export this file.");
  const vtable = entry - view.getInt32(entry, true);
  const buffer = view.getUint32(entry + view.getUint16(vtable + 6, true), true);
  return JSON.parse(text(field(tables(field(model, 4))[buffer], 0)));
}

export class Model {
  static async load(url) {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`There is no file at ${url}.`);
    const bytes = new Uint8Array(await response.arrayBuffer());
    return new Model(await loadAndCompile(bytes, { accelerator: "wasm" }), readManifest(bytes));
  }

  constructor(compiled, manifest) {
    const files = manifest.tokenizer;
    if (!files?.["tokenizer.json"] || manifest.seq2seq || manifest.batch_size !== 1) {
      throw new Error("This page needs a causal model with a tokenizer.json, and a batch of 1.");
    }
    this.signatures = compiled.signatures;
    this.manifest = manifest;
    this.tokenizer = new Tokenizer(
      JSON.parse(files["tokenizer.json"]),
      JSON.parse(files["tokenizer_config.json"] ?? "{}"),
    );
  }

  /** The inputs of `generate` and `prefill`. `settings` override the file's defaults. */
  inputs(ids, settings) {
    const { max_length: length, settings: defaults } = this.manifest;
    if (ids.length === 0 || ids.length >= length) {
      throw new Error(`A prompt must have 1 to ${length - 1} tokens. This one has ${ids.length}.`);
    }
    const values = { constraint: -1, ...defaults, ...settings, prompt_lengths: ids.length };
    return Object.fromEntries(
      this.signatures.prefill.getInputDetails().map(({ name, dtype, shape }) => {
        const data = new (dtype === "int32" ? Int32Array : Float32Array)(shape[1] ?? 1);
        data.set(name === "token_ids" ? ids : [values[name]]);
        return [name, new Tensor(data, [...shape])];
      }),
    );
  }

  /** Runs the whole loop in one call. Returns the new ids as `added`, and the finish `reason`. */
  async generate(ids, settings) {
    const outputs = await run(this.signatures.generate, this.inputs(ids, settings));
    const answer = answerIn(outputs, ids.length);
    release(outputs);
    return answer;
  }

  /** Yields what `generate` returns, as it stands after the prompt and after each step. */
  async *stream(ids, settings) {
    let outputs = await run(this.signatures.prefill, this.inputs(ids, settings));
    try {
      yield answerIn(outputs, ids.length);
      while (!outputs.done.toTypedArray()[0]) {
        outputs = await run(this.signatures.step, outputs);
        yield answerIn(outputs, ids.length);
      }
    } finally {
      release(outputs);
    }
  }

  /** The text that the new ids `added` append to the prompt's `ids`. */
  text(ids, added) {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    const shown = added.filter((id) => !this.manifest.stop_token_ids.includes(id));
    const [before, after] = [ids, [...ids, ...shown]].map((x) => this.tokenizer.decode(x, options));
    return after.slice(before.length);
  }
}

/** Calls a signature with the `tensors` that it takes, and then frees all of `tensors`. */
async function run(signature, tensors) {
  const inputs = signature.getInputDetails().map(({ name }) => [name, tensors[name]]);
  const outputs = await signature.run(Object.fromEntries(inputs));
  release(tensors);
  return outputs;
}

function release(tensors) {
  Object.values(tensors).forEach((tensor) => tensor.delete());
}

function answerIn(outputs, start) {
  const [end] = outputs.lengths.toTypedArray();
  const [reason] = outputs.finish_reasons.toTypedArray();
  // When a call fails, LiteRT.js only logs it, and returns whatever was in memory.
  if (!(end >= start && end <= outputs.token_ids.type.layout.dimensions.at(-1))) {
    throw new Error("The model did not run. The browser's console has the cause.");
  }
  return { added: [...outputs.token_ids.toTypedArray().slice(start, end)], reason };
}
