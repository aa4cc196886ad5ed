// The browser's own clean-up is off, since processed speech can score as synthetic.
const UNPROCESSED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, channelCount: 1 };
const PROBLEMS = {
  NotAllowedError: "The browser was not allowed to use the microphone.",
  NotFoundError: "No microphone was found.",
};

// Resolves to the recording once `stop` is aborted. `onLevel` gets the loudness, from 0 to 1, and the seconds so far.
export async function record(stop, onLevel) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the microphone only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ audio: UNPROCESSED }).catch((error) => {
    throw new Error(PROBLEMS[error.name] ?? `The microphone cannot be opened: ${error.message}`);
  });
  const context = new AudioContext();
  const analyser = context.createMediaStreamSource(stream).connect(context.createAnalyser());
  const samples = new Float32Array(analyser.fftSize);
  const recorder = new MediaRecorder(stream, { audioBitsPerSecond: 192_000 });
  const began = performance.now();
  const timer = setInterval(() => {
    analyser.getFloatTimeDomainData(samples);
    onLevel(Math.sqrt(Math.max(...samples)), (performance.now() - began) / 1000);
    if (stop.aborted && recorder.state === "recording") recorder.stop();
  }, 100);
  recorder.start();
  const { data } = await new Promise((resolve) => (recorder.ondataavailable = resolve));
  clearInterval(timer);
  for (const track of stream.getTracks()) track.stop();
  context.close();
  return new File([data], "microphone");
}
