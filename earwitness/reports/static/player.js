// Ties each picture to its audio: a playhead, a click to seek, and one shared position for the stems.
// It listens on the document, so it also serves players that are added later.
{
  const tracksOf = (player) => [...player.querySelectorAll("audio")];

  const showPosition = (audio) => {
    const player = audio.closest(".player");
    const length = player.dataset.end - player.dataset.start;
    for (const playhead of player.querySelectorAll(".playhead")) {
      playhead.hidden = false;
      playhead.style.left = `${Math.min(100, (100 * audio.currentTime) / length)}%`;
    }
  };

  const follow = (audio) => {
    showPosition(audio);
    if (!audio.paused) requestAnimationFrame(() => follow(audio));
  };

  const onPlay = ({ target: audio }) => {
    for (const other of document.querySelectorAll("audio")) {
      if (other === audio || other.paused) continue;
      if (audio.closest(".player")?.contains(other)) audio.currentTime = other.currentTime;
      other.pause();
    }
    if (audio.closest(".player")) follow(audio);
  };

  const onClick = (event) => {
    const picture = event.target.closest(".picture");
    const audio = picture?.parentElement.querySelector("audio");
    if (!audio) return;
    const player = picture.closest(".player");
    const box = picture.getBoundingClientRect();
    const position = ((event.clientX - box.left) / box.width) * (player.dataset.end - player.dataset.start);
    for (const track of tracksOf(player)) track.currentTime = position;
    audio.play();
  };

  document.addEventListener("play", onPlay, true);
  document.addEventListener("seeked", ({ target }) => target.closest(".player") && showPosition(target), true);
  document.addEventListener("click", onClick);
}
