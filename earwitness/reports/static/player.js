// Ties each picture to its audio: a play button, a playhead, seeking, and one position that the stems share.
// It listens on the document, so it also serves players that are added later. Without it, the browser's controls show.
{
  const buttonOf = (audio) => audio.parentElement.querySelector(".play");

  const showPosition = (player, position) => {
    const share = Math.min(1, position / (player.dataset.end - player.dataset.start));
    player.style.setProperty("--played", `${100 * share}%`);
    for (const slider of player.querySelectorAll(".seek")) slider.value = position;
  };

  const follow = (audio) => {
    const player = audio.closest(".player");
    if (!player || audio.paused) return;
    showPosition(player, audio.currentTime);
    requestAnimationFrame(() => follow(audio));
  };

  const toggle = (audio) => {
    if (!audio.paused) return audio.pause();
    for (const other of document.querySelectorAll("audio")) other.pause();
    const slider = audio.closest(".player")?.querySelector(".seek");
    if (slider) audio.currentTime = slider.max - slider.value < 0.15 ? 0 : slider.value;
    audio.play().catch((error) => {
      if (error.name === "AbortError") return;
      Object.assign(buttonOf(audio), { disabled: true, ariaPressed: false, title: "This audio is no longer kept" });
    });
  };

  const showState = ({ target: audio }) => {
    buttonOf(audio).ariaPressed = !audio.paused;
    follow(audio);
  };

  document.documentElement.classList.add("scripted");
  document.addEventListener("play", showState, true);
  document.addEventListener("pause", showState, true);
  document.addEventListener("click", ({ target }) => {
    if (target.matches(".play")) toggle(target.parentElement.querySelector("audio"));
  });
  document.addEventListener("input", ({ target }) => {
    if (!target.matches(".seek")) return;
    const player = target.closest(".player");
    for (const audio of player.querySelectorAll("audio")) if (!audio.paused) audio.currentTime = target.value;
    showPosition(player, target.value);
  });
}
