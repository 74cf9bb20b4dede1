// What the two pages share: a model in a worker, a form, a status line and a stop button.
import { proxy, wrap } from "comlink";

export const form = document.querySelector("form");
const controls = form.querySelector("fieldset");
const status = document.getElementById("status");
const stopButton = document.getElementById("stop");
const ENDINGS = ["Stopped.", "Done.", "Stopped at the length limit.", "Stopped: no token was usable."];
let isStopped = false;

/**
 * Loads the file at `url`, and gives its manifest to `prepare`. From then on `submit`
 * answers the form, and returns a finish `reason` and any `note` for the status line.
 */
export async function start(url, { prepare, submit }) {
  const model = wrap(new Worker("dist/worker.js"));
  stopButton.onclick = () => (isStopped = true);
  form.onsubmit = async (event) => {
    event.preventDefault();
    setBusy(true);
    status.textContent = "Working…";
    try {
      const { reason, note = "" } = await submit(model);
      status.textContent = `${ENDINGS[reason]} ${note}`.trim();
    } catch (error) {
      report(error);
    }
    setBusy(false);
  };
  try {
    prepare(await model.load(new URL(url, location).href));
    status.textContent = "Ready.";
    setBusy(false);
  } catch (error) {
    report(error);
  }
}

/** A callback for the worker. It shows the text so far, and says whether to go on. */
export function showIn(element) {
  return proxy((text) => {
    element.textContent = text; // Never as HTML.
    return !isStopped;
  });
}

function setBusy(isBusy) {
  controls.disabled = isBusy;
  stopButton.disabled = !isBusy;
  isStopped = false;
}

function report(error) {
  status.textContent = `Error: ${error.message}`;
}
