import { loadLiteRt } from "@litertjs/core";
import { Model } from "./model.js";

const ENDINGS = { 1: "Done.", 2: "Stopped at the length limit.", 3: "Stopped: no token was usable." };
const form = document.querySelector("form");
const controls = form.querySelector("fieldset");
const { prompt, temperature, shown, seed, json } = form.elements;
const [status, answer] = ["status", "answer"].map((id) => document.getElementById(id));

async function generate(model) {
  const { ids } = model.tokenizer.encode(prompt.value);
  const settings = {
    temperature: temperature.valueAsNumber,
    constraint: json.checked ? 0 : -1,
    seed: seed.value === "" ? Math.floor(Math.random() * 2 ** 31) : seed.valueAsNumber,
  };
  status.textContent = "Generating…";
  for await (const { added, reason } of model.stream(ids, settings)) {
    const text = model.text(ids, added);
    // The model's text is never set as HTML. A character with incomplete bytes is held back.
    answer.textContent = reason ? text : text.replace(/\uFFFD+$/, "");
    if (reason) status.textContent = ENDINGS[reason];
    await new Promise((resolve) => setTimeout(resolve)); // Lets the browser draw.
  }
}

async function start() {
  await loadLiteRt("node_modules/@litertjs/core/wasm/");
  const model = await Model.load("model.tflite");
  const { settings, chooses_constraint: hasSwitch } = model.manifest;
  temperature.disabled = !("temperature" in settings);
  temperature.value = settings.temperature ?? 1;
  shown.value = temperature.value;
  temperature.oninput = () => (shown.value = temperature.value);
  json.disabled = !hasSwitch;
  form.onsubmit = async (event) => {
    event.preventDefault();
    controls.disabled = true;
    await generate(model).catch(report);
    controls.disabled = false;
  };
  controls.disabled = false;
  status.textContent = "Ready.";
}

function report(error) {
  status.textContent = `Error: ${error.message}`;
}

start().catch(report);
