"use strict";
const $ = (id) => document.getElementById(id);
const game = JSON.parse($("game").textContent);
const { size, turns } = game;
const PASS = size * size, LAST = turns.length - 1, COLUMNS = "ABCDEFGHJKLMNOPQRST", NAMES = ["Black", "White"];
const WHITE = "0", EMPTY = "1";
let current = 0;

const place = (point) => [point % size, size - 1 - Math.floor(point / size)];
const vertex = (point) => (point === PASS ? "pass" : COLUMNS[point % size] + (Math.floor(point / size) + 1));
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (points) => (points > 0 ? "+" : "") + points.toFixed(1);

function add(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function disc(parent, point, r, style) {
  const [cx, cy] = place(point);
  return add(parent, "circle", { cx, cy, r, class: style });
}

function label(parent, point, text, fontSize, fill, down = 0) {
  const [x, y] = place(point);
  add(parent, "text", { x, y: y + down, "font-size": fontSize, fill }, text);
}

function drawGrid(board) {
  const end = size - 1, border = 0.6 + size / 24, text = { "font-size": 0.12 + size / 60, class: "edge" };
  board.setAttribute("viewBox", `${-border} ${-border} ${end + 2 * border} ${end + 2 * border}`);
  for (let line = 0; line < size; line++) {
    add(board, "path", { d: `M${line} 0V${end}M0 ${line}H${end}`, class: "grid" });
    add(board, "text", { x: line, y: end + 0.25 + border / 2, ...text }, COLUMNS[line]);
    add(board, "text", { x: -0.25 - border / 2, y: line, ...text }, size - line);
  }
  const inset = size >= 13 ? 3 : 2, lines = [inset, end - inset, ...(size >= 15 && size % 2 ? [end / 2] : [])];
  for (const row of lines) for (const column of lines) disc(board, row * size + column, 0.1, "edge");
  if (size % 2) disc(board, (PASS - 1) / 2, 0.1, "edge");
}

function drawLine(layer, turn, line) {
  const shown = new Set([PASS]);
  line.forEach((point, index) => {
    if (shown.has(point)) return;
    const player = (turn.player + index) % 2;
    shown.add(point);
    disc(layer, point, 0.47, `stone p${player}`);
    label(layer, point, index + 1, 0.5, player ? "#181a1f" : "#fff");
  });
}

function drawHints(layer, turn) {
  const discs = add(layer, "g", {}), line = add(layer, "g", { id: "line" });
  turn.moves.forEach((move, order) => {
    const point = move.line[0];
    if (point === PASS) return;
    const hint = disc(discs, point, 0.46, order ? "hint" : "hint best");
    label(discs, point, Math.round(100 * move.wins), 0.36, "#10151c", game.hasScore ? -0.14 : 0);
    if (game.hasScore) label(discs, point, signed(move.lead), 0.26, "#10151c", 0.18);
    hint.onpointerenter = () => { discs.style.opacity = 0; drawLine(line, turn, move.line); };
    hint.onpointerleave = () => { discs.style.opacity = 1; line.replaceChildren(); };
  });
  if (turn.played !== null && turn.played !== PASS) {
    disc(discs, turn.played, 0.46, game.mistakes.includes(current + 1) ? "played mistake" : "played");
  }
}

function drawPosition(layer, turn) {
  layer.replaceChildren();
  [...turn.stones].forEach((stone, point) => {
    if (stone !== EMPTY) disc(layer, point, 0.47, `stone p${Number(stone === WHITE)}`);
  });
  const last = current ? turns[current - 1].played : PASS;
  if (last !== PASS) disc(layer, last, 0.14, "last");
  if ($("territory")?.checked) {
    [...turn.owners].forEach((digit, point) => {
      const share = (2 * digit) / game.levels - 1, side = 0.45 * Math.abs(share), [x, y] = place(point);
      add(layer, "rect", { x: x - side / 2, y: y - side / 2, width: side, height: side, class: `owner p${Number(share < 0)}` });
    });
  }
  if ($("hints").checked) drawHints(layer, turn);
}

function describe(turn) {
  if (turn.played === null) return `The end, after ${LAST} moves.`;
  const best = turn.moves[0].line[0], move = `Move ${current + 1}: ${NAMES[turn.player]} played ${vertex(turn.played)}`;
  if (best === turn.played) return `${move}, the best move.`;
  return `${move}${turn.cost ? ` and lost ${turn.cost}` : ""}. The search prefers ${vertex(best)}.`;
}

function drawCurve(chart, key, middle, reach, format) {
  const { width, height } = chart.getBoundingClientRect(), left = 40, right = width - 12, top = 8, bottom = height - 20;
  const x = (number) => left + ((right - left) * number) / Math.max(LAST, 1);
  const y = (value) => (top + bottom) / 2 - ((bottom - top) * (value - middle)) / (2 * reach);
  chart.replaceChildren();
  for (const value of [middle - reach, middle, middle + reach]) {
    add(chart, "path", { d: `M${left} ${y(value)}H${right}`, class: "grid" });
    add(chart, "text", { x: left - 6, y: y(value), "text-anchor": "end" }, format(value));
  }
  const step = [10, 25, 50, 100, 1000].find((each) => LAST / each <= 8);
  for (let number = 0; number <= LAST; number += step) {
    add(chart, "text", { x: x(number), y: height - 7, "text-anchor": "middle" }, number);
  }
  const points = turns.map((turn, number) => `${x(number)},${y(turn[key])}`).join(" ");
  add(chart, "polygon", { points: `${x(0)},${y(middle)} ${points} ${x(LAST)},${y(middle)}`, class: "area" });
  add(chart, "polyline", { points, class: "line" });
  for (const number of game.mistakes) add(chart, "circle", { cx: x(number), cy: y(turns[number][key]), r: 3, class: "mistake" });
  add(chart, "path", { d: `M${x(current)} ${top}V${bottom}`, class: "now" });
  chart.onpointerdown = chart.onpointermove = (event) => {
    const offset = event.clientX - chart.getBoundingClientRect().left;
    if (event.buttons) show(Math.round(((offset - left) * LAST) / (right - left)));
  };
}

function show(number) {
  current = Math.max(0, Math.min(LAST, number));
  const turn = turns[current];
  $("slider").value = current;
  $("status").textContent = describe(turn);
  drawPosition($("position"), turn);
  drawCurve($("wins"), "wins", 0.5, 0.5, percent);
  $("wins-now").textContent = percent(turn.wins);
  if (game.hasScore) {
    const reach = 5 * Math.ceil(Math.max(1, ...turns.map((each) => Math.abs(each.lead))) / 5);
    drawCurve($("lead"), "lead", 0, reach, (points) => (points > 0 ? `+${points}` : points));
    $("lead-now").textContent = signed(turn.lead);
  }
  for (const row of document.querySelectorAll("[data-turn]")) row.classList.toggle("current", Number(row.dataset.turn) === current);
}

drawGrid($("board"));
add($("board"), "g", { id: "position" });
$("back").onclick = () => show(current - 1);
$("forward").onclick = () => show(current + 1);
$("slider").oninput = () => show(Number($("slider").value));
for (const box of document.querySelectorAll("[type=checkbox]")) box.onchange = () => show(current);
for (const row of document.querySelectorAll("[data-turn]")) row.onclick = () => show(Number(row.dataset.turn));
window.onresize = () => show(current);
document.onkeydown = (event) => {
  const target = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: LAST }[event.key];
  if (target === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  show(target);
};
show(game.mistakes.length ? game.mistakes[0] - 1 : LAST);
