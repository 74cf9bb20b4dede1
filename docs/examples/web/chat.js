import { form, showIn, start } from "./page.js";

const { message, temperature, ending, json } = form.elements;
const log = document.getElementById("log");
let messages = [];

function prepare({ settings, chooses_constraint: hasSwitch, constraints }) {
  temperature.parentElement.hidden = !("temperature" in settings);
  temperature.defaultValue = settings.temperature ?? 1;
  json.parentElement.hidden = !hasSwitch || !("schema" in constraints[0]);
  form.onreset = () => {
    messages = [];
    log.replaceChildren();
  };
}

async function submit(model) {
  const question = { role: "user", content: message.value };
  const options = {
    temperature: temperature.valueAsNumber,
    constraint: json.checked ? 0 : -1,
    stopStrings: ending.value ? [ending.value] : [],
  };
  const shown = [paragraph("user", question.content), paragraph("assistant", "")];
  log.append(...shown);
  try {
    const { text, reason, reused } = await model.chat([...messages, question], options, showIn(shown[1]));
    messages.push(question, { role: "assistant", content: text });
    message.value = "";
    return { reason, note: reused ? `${reused} tokens came from the cache.` : "" };
  } catch (error) {
    shown.forEach((element) => element.remove()); // The message stays in the form.
    throw error;
  }
}

function paragraph(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

start("chat.tflite", { prepare, submit });
