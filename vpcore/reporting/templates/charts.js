// A chart's legend gives each line's value at the step under the pointer.
for (const chart of document.querySelectorAll(".chart")) {
  const svg = chart.querySelector("svg");
  const dots = [...svg.querySelectorAll("circle")].reverse();
  const lines = [...chart.querySelectorAll(".legend li")].map((item, index) => ({
    points: JSON.parse(item.dataset.points),
    output: item.querySelector("output"),
    dot: dots[index],
  }));
  const words = new Map(lines.flatMap((line) => line.points.map(([x, , text]) => [x, text])));
  const stops = [...words.keys()].sort((a, b) => a - b);
  let current = stops.length - 1;

  const show = (index) => {
    current = Math.max(0, Math.min(stops.length - 1, index));
    const x = stops[current];
    svg.querySelector(".cursor").setAttribute("transform", `translate(${x})`);
    chart.querySelector(".at output").textContent = words.get(x);
    for (const { points, output, dot } of lines) {
      const point = points.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
      output.textContent = point[0] === x ? point[3] : `${point[3]} at ${point[2]}`;
      dot.setAttribute("cx", point[0]);
      dot.setAttribute("cy", point[1]);
    }
  };

  const follow = (event) => {
    const { x } = new DOMPoint(event.clientX, 0).matrixTransform(svg.getScreenCTM().inverse());
    const distances = stops.map((stop) => Math.abs(stop - x));
    show(distances.indexOf(Math.min(...distances)));
  };
  svg.addEventListener("pointermove", follow);
  svg.addEventListener("pointerdown", follow);
  svg.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) show(current + move);
  });
  show(current);
}
