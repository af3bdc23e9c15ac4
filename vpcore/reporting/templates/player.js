// One slider for each clip. It stops at every time that any head has a picture for.
for (const player of document.querySelectorAll(".player")) {
  const slider = player.querySelector("input");
  const button = player.querySelector("button");
  const strips = [...player.querySelectorAll(".strip")].map((element) => {
    const context = Number(element.dataset.context);
    const past = Array.from({ length: context }, (_, index) => index + 1 - context);
    return { element, times: [...past, ...element.dataset.times.split(" ").map(Number)] };
  });
  const times = [...new Set(strips.flatMap((strip) => strip.times))].sort((a, b) => a - b);
  const label = (time) => (time > 0 ? `t+${time}` : `context, t${time || ""}`);

  const show = () => {
    const now = times[slider.value];
    player.querySelector("output").textContent = label(now);
    for (const strip of strips) {
      const step = strip.times.findLastIndex((time) => time <= now);
      strip.element.style.setProperty("--step", step);
      strip.element.classList.toggle("in-context", strip.times[step] <= 0);
      strip.element.querySelector("h4 span").textContent = label(strip.times[step]);
    }
  };

  let timer = null;
  const advance = () => {
    slider.value = (Number(slider.value) + 1) % times.length;
    show();
  };
  button.addEventListener("click", () => {
    timer = timer ? clearInterval(timer) : setInterval(advance, 200);
    button.textContent = timer ? "Pause" : "Play";
  });
  slider.addEventListener("input", show);
  slider.max = times.length - 1;
  slider.value = slider.max;
  show();
}
