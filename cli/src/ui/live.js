// Swaps in each content that the server pushes. The pages work without this, but stand still.
const main = document.querySelector("main");
const link = document.getElementById("link");
let events;

function show(html) {
  const focused = main.contains(document.activeElement) && document.activeElement.href;
  const twins = () => [...main.querySelectorAll("a")].filter((it) => it.href === focused);
  const place = twins().indexOf(document.activeElement);
  main.innerHTML = html;
  twins()[place]?.focus({ preventScroll: true });
  for (const time of main.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const today = at.toDateString() === new Date().toDateString();
    time.textContent = at.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
  }
}

// A browser allows few connections to one host, so a hidden tab gives its own up.
function follow() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource(`events${location.search}`);
  events.onmessage = ({ data }) => {
    show(data);
    document.body.dataset.link = link.textContent = main.querySelector(".problem") ? "Retrying" : "Live";
  };
  events.onerror = () => (document.body.dataset.link = link.textContent = "Disconnected");
}

// A dense grid is one stop for Tab; the arrow keys move within it.
main.addEventListener("keydown", (event) => {
  const tiles = [...(event.target.closest(".grid")?.children ?? [])];
  const row = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row }[event.key];
  const next = !event.altKey && tiles[tiles.indexOf(event.target) + step];
  if (next) {
    event.preventDefault();
    next.focus();
  }
});

document.addEventListener("visibilitychange", follow);
follow();
