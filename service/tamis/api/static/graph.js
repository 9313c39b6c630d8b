// One service as a graph: sources at the top, then its steps, then a column for each sink.

import { drawn, element, figure, perSecond, setText, short } from "./dom.js";
import { History, sparkline } from "./history.js";

const isEnd = (data) => !data.operator;
const passed = (data) => ("out" in data ? data.out + (data.released ?? 0) : data.in - data.failed);
const parts = (service) => [...service.sources, ...service.steps, ...service.sinks];

/** What the page is built from. When it changes, another dataflow runs at this address. */
export const outline = (services) =>
  JSON.stringify(
    Object.entries(services).map(([name, service]) => [
      name,
      parts(service).map((each) => [each.name, each.operator, each.topic, each.steps]),
    ]),
  );

/** Names of the services, each after those that feed it. */
export function inFlowOrder(services) {
  const order = [];
  const seen = new Set();
  const visit = (name) => {
    if (seen.has(name)) return;
    seen.add(name);
    for (const source of services[name].sources) using(services, "sinks", source.topic).forEach(visit);
    order.push(name);
  };
  Object.keys(services).forEach(visit);
  return order;
}

const using = (services, side, topic) =>
  Object.keys(services).filter((name) => topic && services[name][side].some((each) => each.topic === topic));

class Box {
  histories = { passed: new History(), dropped: new History(), failed: new History() };
  #rate = element("span", "rate");
  #chart = element("span", "chart");
  #facts = element("span", "facts");

  constructor(service, data, link, choose) {
    Object.assign(this, { service, data });
    this.kind = data.operator ?? `${data.name.split(":")[0]} ${data.type}`;
    this.title = isEnd(data) ? (data.topic ?? data.name.replace(/^\w+:/, "")) : data.name;
    this.element = element(
      "button",
      isEnd(data) ? "box end" : "box",
      element("span", "kind", this.kind),
      this.#rate,
      element("span", "name", this.title),
      this.#chart,
      this.#facts,
      link && element("span", "link", link),
    );
    this.element.dataset.step = data.name;
    this.element.ariaPressed = "false";
    this.element.addEventListener("click", () => choose(this));
  }

  update(data, seconds) {
    this.data = data;
    const totals = { passed: passed(data), dropped: data.dropped ?? 0, failed: data.failed };
    for (const [fate, history] of Object.entries(this.histories)) history.count(totals[fate], seconds);
    setText(this.#rate, perSecond(this.histories.passed.last));
    this.#chart.replaceChildren(sparkline(this.histories));
    this.#facts.replaceChildren(...facts(data).map(([tone, text]) => element("span", tone, text)));
    this.element.classList.toggle("failing", this.histories.failed.last > 0);
  }
}

function facts(data) {
  const { state } = data;
  return [
    ["", `${short(passed(data))} ${"out" in data ? "out" : "read"}`],
    data.dropped > 0 && ["dropped", `${short(data.dropped)} dropped`],
    data.failed > 0 && ["failed", `${short(data.failed)} failed`],
    "lag" in data && ["", `lag ${short(data.lag)}`],
    state && ["held", `${short(state.keys)} ${state.keys === 1 ? "key" : "keys"} in state`],
    state?.restoring && ["held", `restoring ${Math.floor((100 * state.restoring.read) / (state.restoring.of || 1))}%`],
  ].filter(Boolean);
}

export class Graph {
  #boxes = new Map();
  #edges = [];
  #histories = { in: new History(), out: new History(), lag: new History(), dead: new History() };
  #state = element("p", "badge");
  #reasons = element("p", "reasons");
  #note = element("p", "note");
  #summary = element("dl", "summary");
  #lines = drawn("svg", { class: "edges", "aria-hidden": "true" });

  constructor(name, services, choose) {
    const service = services[name];
    for (const data of parts(service)) {
      const isSource = service.sources.includes(data);
      const others = using(services, isSource ? "sinks" : "sources", data.topic).join(", ");
      this.#boxes.set(data.name, new Box(name, data, others && `${isSource ? "from" : "feeds"} ${others}`, choose));
    }
    const chains = [
      service.sources.map((each) => [each.name, ...each.steps]),
      service.transforms.length ? [service.transforms] : [],
      service.sinks.map((each) => [...each.steps, each.name]),
    ];
    const rows = chains.filter((row) => row.length).map((row) => row.map((names) => names.map((n) => this.#boxes.get(n))));
    this.#connect(rows);
    const column = (chain) => element("div", "column", ...chain.map((box) => box.element));
    const canvas = element("div", "canvas", this.#lines, ...rows.map((row) => element("div", "row", ...row.map(column))));
    const header = element("header", "", element("h2", "", name), this.#state);
    this.element = element("section", "service", header, this.#reasons, this.#summary);
    this.element.append(element("div", "scroll", canvas), this.#note);
    this.element.dataset.service = name;
    this.element.style.setProperty("--columns", Math.max(...rows.map((row) => row.length)));
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  #connect(rows) {
    rows.forEach((row, level) => {
      for (const chain of row) {
        chain.slice(1).forEach((box, i) => this.#edges.push([chain[i], box]));
        for (const above of rows[level - 1] ?? []) this.#edges.push([above.at(-1), chain[0]]);
      }
    });
  }

  update(service, seconds) {
    for (const data of parts(service)) this.#boxes.get(data.name).update(data, seconds);
    const { in: read, out, lag, dead } = this.#histories;
    read.count(service.in, seconds);
    out.count(service.out, seconds);
    dead.count(service.dead_letters, seconds);
    lag.level(service.lag);
    const charted = (label, text, lines, tone) => figure(label, element("span", "", text, sparkline(lines)), tone);
    this.#summary.replaceChildren(
      charted("In", perSecond(read.last), { passed: read }),
      charted("Out", perSecond(out.last), { passed: out }),
      charted("Lag", short(service.lag), { held: lag }),
      charted("Dead letters", short(service.dead_letters), { failed: dead }, service.dead_letters ? "failed" : ""),
    );
    setText(this.#state, service.ready ? "Ready" : "Not ready");
    this.#state.className = `badge ${service.ready ? "passed" : "dropped"}`;
    setText(this.#reasons, service.reasons.join("\n"));
    setText(this.#note, service.tombstones_dropped ? `Tombstones dropped: ${short(service.tombstones_dropped)}` : "");
    this.#draw();
  }

  #draw() {
    const frame = this.#lines.getBoundingClientRect();
    const paths = this.#edges.map(([from, to]) => {
      const [a, b] = [from, to].map((box) => box.element.getBoundingClientRect());
      const [x1, x2] = [a, b].map((box) => box.left + box.width / 2 - frame.left);
      const [y1, y2] = [a.bottom - frame.top, b.top - frame.top - 1];
      const d = `M${x1},${y1} C${x1},${y2 - 4} ${x2},${y1} ${x2},${y2 - 5} V${y2} m-4,-4 l4,4 l4,-4`;
      return drawn("path", { d, class: from.histories.passed.last > 0 ? "flowing" : "" });
    });
    this.#lines.replaceChildren(...paths);
  }
}
