// One slider for each clip. It stops at every time that any tile has a picture for.
{
  const CONTEXT_MS = 800, FUTURE_MS = 3000, HOLD_MS = 900;
  const section = document.querySelector("#forecasts");
  const numbers = (text) => text.split(" ").map(Number);
  const players = [...section.querySelectorAll(".player")].map((element) => ({
    element,
    slider: element.querySelector("input"),
    times: numbers(element.dataset.times),
    labels: JSON.parse(element.dataset.labels),
  }));
  const chooser = section.querySelector("select");
  const showAll = section.querySelector("[type=checkbox]");
  let timer = null;

  const show = ({ element, slider, times, labels }) => {
    const now = times[slider.value];
    const label = (time) => labels[times.indexOf(time)];
    element.querySelector("output").textContent = label(now);
    slider.setAttribute("aria-valuetext", label(now));
    for (const tile of element.querySelectorAll(".tile")) {
      const own = numbers(tile.dataset.times);
      const step = own.findLastIndex((time) => time <= now);
      const columns = Number(tile.style.getPropertyValue("--columns"));
      const isTruth = tile.classList.contains("truth");
      // Before its first step a forecast shows nothing: the context would pass for a perfect one.
      tile.classList.toggle("before", step < 0);
      tile.querySelector(".waiting").textContent = step < 0 ? `starts at ${label(own[0])}` : "";
      const held = own[step] === 0 ? "at its last frame" : `at ${label(own[step])}`;
      tile.querySelector(".time").textContent = step < 0 || own[step] === now ? "" : held;
      if (isTruth) tile.querySelector(".caption").textContent = own[step] > 0 ? "truth" : "context (the input)";
      tile.style.setProperty("--column", step % columns);
      tile.style.setProperty("--row", Math.floor(step / columns));
    }
  };

  const delay = ({ slider, times }) => {
    const past = times.indexOf(0) + 1;
    if (slider.value < past) return Math.min(150, CONTEXT_MS / past);
    return Math.min(450, Math.max(80, FUTURE_MS / (times.length - past))) + (slider.value === slider.max ? HOLD_MS : 0);
  };

  const setPlaying = (playing) => {
    clearTimeout(timer);
    timer = null;
    for (const button of section.querySelectorAll(".play")) button.textContent = playing ? "Pause" : "Play";
    if (!playing) return;
    const player = players[chooser.selectedIndex];
    const advance = () => {
      player.slider.value = (Number(player.slider.value) + 1) % player.times.length;
      show(player);
      timer = setTimeout(advance, delay(player));
    };
    timer = setTimeout(advance, delay(player));
  };

  // Browsers restore controls after Back without an event, so the pictures follow the controls.
  const sync = () => {
    section.classList.toggle("all", Boolean(showAll?.checked));
    players.forEach((player, index) => {
      player.element.hidden = index !== chooser.selectedIndex;
      show(player);
    });
  };

  if (players.length) {
    const moving = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    for (const player of players) {
      if (moving) player.slider.value = player.times.indexOf(0) + 1;
      player.element.querySelector(".play").addEventListener("click", () => setPlaying(timer === null));
      player.slider.addEventListener("pointerdown", () => setPlaying(false));
      player.slider.addEventListener("input", () => {
        setPlaying(false);
        show(player);
      });
    }
    section.querySelector(".choices").addEventListener("change", () => {
      sync();
      setPlaying(timer !== null);
    });
    addEventListener("pageshow", () => setTimeout(sync));
    sync();
    setPlaying(moving);
  }
}
