import { form, showIn, start } from "./page.js";

const SAMPLING_RATE = 16_000;
const transcript = document.getElementById("transcript");

function prepare(manifest) {
  if (!manifest.encoder_decoder?.whisper) throw new Error("This page needs a Whisper.");
}

async function submit(model) {
  transcript.textContent = "";
  const samples = await readSamples(form.elements.recording.files[0]);
  return model.transcribe(samples, showIn(transcript));
}

/** The browser decodes the file, resamples it, and mixes its channels into one. */
async function readSamples(file) {
  const decoder = new OfflineAudioContext(1, 1, SAMPLING_RATE);
  const buffer = await decoder.decodeAudioData(await file.arrayBuffer());
  const mixer = new OfflineAudioContext(1, buffer.length, SAMPLING_RATE);
  const source = new AudioBufferSourceNode(mixer, { buffer });
  source.connect(mixer.destination);
  source.start();
  return (await mixer.startRendering()).getChannelData(0);
}

start("whisper.tflite", { prepare, submit });
