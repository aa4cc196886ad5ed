import { record } from "./microphone.js";
import { byId, element, parsePage, request, setText } from "./page.js";
import "./shell.js";

const LONGEST_RECORDING_S = 60;
const invitation = byId("state").textContent;
const recordLabel = byId("record").lastElementChild;
const recordInvitation = recordLabel.textContent;
let recording;

async function scan(file) {
  const { limitMb } = byId("drop").dataset;
  if (file.size > limitMb * 1e6) throw new Error(`${file.name} is over ${limitMb} MB; use 'earwitness scan' for it.`);
  setText(byId("state"), `Scanning ${file.name}`);
  byId("busy").hidden = false;
  byId("record").disabled = true;
  const response = await request(`/api/scan?format=html&name=${encodeURIComponent(file.name)}`, "POST", file);
  const report = await response.blob();
  byId("result").replaceChildren(...parsePage(await report.text()).querySelector("main").childNodes);
  URL.revokeObjectURL(byId("save").href);
  Object.assign(byId("save"), { href: URL.createObjectURL(report), download: `${file.name}.html`, hidden: false });
}

async function listen() {
  recording = new AbortController();
  setText(recordLabel, "Stop and scan");
  setText(byId("state"), "Recording. Speak for five seconds or more.");
  byId("level").hidden = false;
  try {
    return await record(recording.signal, (level, seconds) => {
      byId("level").value = level;
      setText(recordLabel, `Stop and scan (${Math.floor(seconds)} s)`);
      if (seconds >= LONGEST_RECORDING_S) recording.abort();
    });
  } finally {
    recording = undefined;
    byId("level").hidden = true;
    setText(recordLabel, recordInvitation);
  }
}

async function run(getFile) {
  if (byId("choose").disabled) return;
  byId("choose").disabled = byId("save").hidden = true;
  byId("result").replaceChildren();
  try {
    await scan(await getFile());
  } catch (error) {
    byId("result").replaceChildren(element("p", "notice error", error.message));
  }
  byId("choose").disabled = byId("record").disabled = false;
  byId("busy").hidden = true;
  byId("file").value = "";
  setText(byId("state"), invitation);
  byId("result").focus({ preventScroll: true });
}

byId("choose").addEventListener("click", () => byId("file").click());
byId("file").addEventListener("change", ({ target: { files } }) => files.length && run(() => files[0]));
byId("record").addEventListener("click", () => (recording ? recording.abort() : run(listen)));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    const [file] = event.dataTransfer.files;
    if (type === "drop" && file) run(() => file);
  });
}
