// Runs a file that keras_samplers exported with `target="web"` and `text_output=True`.
import { Tensor, loadAndCompile } from "@litertjs/core";

export const STOP = 1; // A finish reason. It is 0 while the text goes on.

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
    const manifest = readManifest(bytes);
    if (manifest.batch_size !== 1) throw new Error("Export the file with `--target web`, for one row.");
    const model = new Model(await loadAndCompile(bytes, { accelerator: "wasm" }), manifest);
    await model.selfTest();
    return model;
  }

  constructor({ signatures }, manifest) {
    if (!signatures.generate.getOutputDetails().some(({ name }) => name === "text_bytes")) {
      throw new Error("Export the file with `--text-output`.");
    }
    this.signatures = signatures;
    this.manifest = manifest;
    this.state = null; // The outputs of the last step, if the file has a prompt cache.
  }

  /** Throws unless this runtime gives what the file gave when it was exported. */
  async selfTest() {
    const { inputs, outputs: expected, tolerance } = this.manifest.self_test;
    const repeated = (name, data) => data.forEach((_, i) => (data[i] = inputs[name][i % inputs[name].length]));
    const outputs = await run(this.signatures.generate, this.tensors(repeated));
    const passes = Object.entries(expected).every(([name, values]) => {
      const actual = outputs[name].toTypedArray();
      return values.every((value, i) => Math.abs(actual[i] - value) <= tolerance);
    });
    release(outputs);
    if (!passes) throw new Error("This runtime computes wrong numbers for the file.");
  }

  /** Runs the whole loop in one call. Returns the `text`, its `ids` and the finish `reason`. */
  async generate(prompt, values) {
    const outputs = await run(this.signatures.generate, this.inputs(prompt, values));
    const answer = answerIn(outputs, prompt.length);
    release(outputs);
    return answer;
  }

  /**
   * Yields what `generate` returns, as it stands after the prompt and after each step.
   * With a prompt cache, `reused` counts the prompt's tokens that were not read again.
   */
  async *stream(prompt, values) {
    const { prefill, step, extend } = this.signatures;
    const inputs = this.inputs(prompt, values);
    const earlier = this.state;
    this.state = null;
    let outputs = await (earlier ? run(extend, earlier, inputs) : run(prefill, inputs));
    const reused = earlier ? outputs[this.manifest.prompt_cache.reused].toTypedArray()[0] : 0;
    try {
      yield { ...answerIn(outputs, prompt.length), reused };
      while (!outputs.done.toTypedArray()[0]) {
        outputs = await run(step, outputs);
        yield { ...answerIn(outputs, prompt.length), reused };
      }
    } finally {
      if (extend) this.state = outputs;
      else release(outputs);
    }
  }

  /** The inputs for a prompt. `values` override the file's defaults, and any other is 0. */
  inputs(prompt, values) {
    const { max_length: length, settings } = this.manifest;
    if (prompt.length === 0 || prompt.length >= length) {
      throw new Error(`A prompt must have 1 to ${length - 1} tokens. This one has ${prompt.length}.`);
    }
    const all = { constraint: -1, ...settings, ...values, token_ids: prompt, prompt_lengths: prompt.length };
    return this.tensors((name, data) => data.set(typeof all[name] === "number" ? [all[name]] : (all[name] ?? [])));
  }

  /** The inputs of `generate`, each as `fill(name, zeros)` leaves it. */
  tensors(fill) {
    return Object.fromEntries(
      this.signatures.generate.getInputDetails().map(({ name, dtype, shape }) => {
        const data = new (dtype === "int32" ? Int32Array : Float32Array)(shape.reduce((a, b) => a * b));
        fill(name, data);
        return [name, new Tensor(data, [...shape])];
      }),
    );
  }
}

/** Calls a signature with the tensors that it takes of `sources`, and then frees all of those. */
async function run(signature, ...sources) {
  const tensors = Object.assign({}, ...sources);
  const inputs = signature.getInputDetails().map(({ name }) => [name, tensors[name]]);
  const outputs = await signature.run(Object.fromEntries(inputs));
  sources.forEach(release);
  return outputs;
}

function release(tensors) {
  Object.values(tensors).forEach((tensor) => tensor.delete());
}

function answerIn(outputs, start) {
  const [end] = outputs.lengths.toTypedArray();
  const [reason] = outputs.finish_reasons.toTypedArray();
  const [numBytes] = outputs.text_lengths.toTypedArray();
  // When a call fails, LiteRT.js only logs it, and returns whatever was in memory.
  if (!(end >= start && end <= outputs.token_ids.type.layout.dimensions.at(-1))) {
    throw new Error("The model did not run. The browser's console has the cause.");
  }
  const bytes = Uint8Array.from(outputs.text_bytes.toTypedArray().subarray(0, numBytes));
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  return { text, ids: [...outputs.token_ids.toTypedArray().subarray(start, end)], reason };
}
