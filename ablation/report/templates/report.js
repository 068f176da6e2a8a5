// The picture is in the page once, and its download link borrows it.
for (const link of document.querySelectorAll(".picture-link")) {
  link.href = link.closest("section").querySelector("img").src;
}

const figure = document.querySelector("#front figure");
if (figure) {
  const REACH = 24; // pixels
  const FRONT_BONUS = 4; // so that the front wins over the crowd behind it
  const spots = JSON.parse(document.getElementById("spots").textContent)
    .map(([x, y, onFront, text]) => ({ x, y, onFront, text }));
  const front = spots.filter((spot) => spot.onFront).sort((a, b) => a.x - b.x);
  const [ring, tip] = ["ring", "tip"].map((id) => document.getElementById(id));
  let shown;

  function show(spot) {
    shown = spot;
    ring.hidden = tip.hidden = !spot;
    if (!spot) return;
    tip.textContent = spot.text;
    for (const { style } of [ring, tip]) {
      style.left = `${100 * spot.x}%`;
      style.top = `${100 * spot.y}%`;
    }
    tip.style.transform = `translate(${spot.x > 0.5 ? "calc(-100% - 12px)" : "12px"}, 12px)`;
  }

  function showNearest(event) {
    const { left, top, width, height } = figure.getBoundingClientRect();
    let nearest, least = REACH;
    for (const spot of spots) {
      const distance = Math.hypot(left + spot.x * width - event.clientX, top + spot.y * height - event.clientY)
        - (spot.onFront ? FRONT_BONUS : 0);
      if (distance < least) [nearest, least] = [spot, distance];
    }
    show(nearest);
  }

  figure.addEventListener("pointermove", showNearest);
  figure.addEventListener("pointerdown", showNearest);
  figure.addEventListener("mouseleave", () => show());
  figure.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) show(front[Math.max(0, Math.min(front.indexOf(shown) + step, front.length - 1))]);
  });
}
