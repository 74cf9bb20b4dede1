// The model runs here, so that the page stays alive. A page calls the methods below.
import { loadLiteRt } from "@litertjs/core";
import { expose } from "comlink";
import { ChatPrompts } from "./chat_prompts.js";
import { Model, STOP } from "./model.js";

const WASM = "../node_modules/@litertjs/core/wasm/";
const PAUSE = 1600; // In samples: a tenth of a second.
let model;
let prompts;

expose({
  /** Loads the file, and returns its manifest. */
  async load(url) {
    self.Module = { locateFile: (name) => WASM + name }; // By default it looks beside this script.
    await loadLiteRt(WASM);
    model = await Model.load(url);
    return model.manifest;
  },

  /** Writes the next reply. `show` gets the text so far, and returns whether to go on. */
  async chat(messages, { stopStrings, ...settings }, show) {
    prompts ??= new ChatPrompts(model.manifest);
    // What a constraint allows is never cut.
    const { chooses_constraint: hasSwitch, constraints, call_defaults: defaults } = model.manifest;
    const isConstrained = hasSwitch ? settings.constraint >= 0 : constraints.length > 0;
    const endings = isConstrained ? [] : [...stopStrings, ...(defaults.stop_strings ?? [])];
    const seed = Math.floor(Math.random() * 2 ** 31);
    let answer;
    for await (answer of model.stream(prompts.encode(messages), { seed, ...settings })) {
      answer = beforeStopString(answer, endings);
      if (!(await show(answer.text)) || answer.reason) break;
    }
    return answer;
  },

  /** Transcribes mono samples at 16 kHz, one window after another. `show` is as for `chat`. */
  async transcribe(samples, show) {
    const { start_token_id: start, window_length: length } = model.manifest.encoder_decoder.whisper;
    let text = "";
    let reason = STOP;
    for (const window of windows(samples, length)) {
      let answer;
      for await (answer of model.stream([start], { encoder_inputs: window })) {
        if (!(await show((text + answer.text).trim()))) return { reason: 0 };
      }
      text += answer.text;
      reason = Math.max(reason, answer.reason);
    }
    return { reason };
  },
});

/** Ends an answer at a stop string, and holds back what may be the beginning of one. */
function beforeStopString(answer, strings) {
  const { text, reason } = answer;
  const starts = strings.map((string) => text.indexOf(string)).filter((index) => index >= 0);
  if (starts.length) return { ...answer, text: text.slice(0, Math.min(...starts)), reason: STOP };
  for (let end = 0; !reason && end < text.length; end++) {
    if (strings.some((string) => string.startsWith(text.slice(end)))) return { ...answer, text: text.slice(0, end) };
  }
  return answer;
}

/** Cuts a recording into windows, each at the quietest moment of its last fifth. */
function* windows(samples, length) {
  const loudness = (at) => samples.subarray(at - PAUSE / 2, at + PAUSE / 2).reduce((sum, x) => sum + x * x, 0);
  while (samples.length > length) {
    let end = length;
    for (let at = length; at > 0.8 * length; at -= PAUSE / 2) {
      if (loudness(at) < loudness(end)) end = at;
    }
    yield samples.subarray(0, end);
    samples = samples.subarray(end);
  }
  yield samples;
}
