// What pages are made of.

import { h } from "../dom.js";
import { icon } from "../icons.js";
import { link } from "../route.js";
import { age, moment, statusOf } from "../words.js";

export const mono = (text) => h("code", {}, text);
export const tag = (text, tone = "idle") => h("span.tag", { "data-tone": tone }, text);
export const when = (stamp) => stamp && h("time", { datetime: stamp, title: moment(stamp) }, age(stamp));

/** Advice, in which a command is between backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? mono(part) : part));

export function badge(status) {
  const { name, tone, icon: picture } = statusOf(status);
  return h("span.badge", { "data-tone": tone }, icon(picture), name);
}

export function heading(title, { above, below, beside } = {}) {
  return h("header.heading", {},
    above && h("nav.crumbs", { "aria-label": "Breadcrumb" }, above),
    h("div.heading-line", {}, h("h1", { tabindex: "-1" }, title), beside),
    below && h("p.heading-below", {}, below));
}

export const crumbs = (name, path, last) => [h("a", { href: link(path) }, name), icon("chevron"), mono(last)];

export function card(title, content, aside) {
  return h("section.card", { "data-key": title },
    h("header", {}, h("h2", {}, title), aside && h("div.aside", {}, aside)),
    content);
}

/** Pairs of a name and a value. One with no value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value && value.length !== 0);
  return h("dl.facts", {}, known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export const chips = (items) => items?.length > 0 && h("ul.chips", {}, items.map((each) => h("li", {}, mono(each))));

export function command(line) {
  return h("span.command", {}, mono(line),
    h("button.plain", { type: "button", "data-action": "copy", "aria-label": `Copy ${line}` }, icon("copy")));
}

export const commands = (lines) => lines && h("div.commands", {}, lines.map(command));

export function notice(tone, picture, title, ...more) {
  return h("div.notice", { "data-tone": tone, "data-key": title }, icon(picture),
    h("div", {}, h("strong", {}, title), more.map((each) => each && h("div", {}, each))));
}

export const indexing = () =>
  notice("busy", "spinner", "Some tasks have not been indexed yet", "Lists and counts leave them out until they are.");

export function empty(picture, title, ...more) {
  return h("div.empty", {}, h("span.empty-icon", {}, icon(picture)), h("strong", {}, title),
    more.map((each) => each && h("div", {}, each)));
}

export function searchField(name, value, label) {
  return h("label.search", {}, icon("search"), h("span.offscreen", {}, label),
    h("input", {
      type: "search", name, value, placeholder: label, maxlength: 1000, autocomplete: "off", spellcheck: "false",
      "data-filter": true,
    }),
    h("kbd", { "aria-hidden": "true" }, "/"));
}

/** Each choice is its words, its address, and whether it is the present one. */
export function tabs(label, choices) {
  return h("nav.tabs", { "aria-label": label },
    choices.map(([name, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, name)));
}

export function pager(summary, ...steps) {
  return h("nav.pager", { "aria-label": "Pages" }, h("span", { role: "status" }, summary),
    steps.map(([name, href]) => href && h("a.button", { href, "data-key": name }, name)));
}

/** `more` gives what follows a row's link. */
export function taskRows(tasks, more = () => null) {
  return h("ul.rows", {}, tasks.map((task) => h("li.row", { "data-key": task.id },
    h("span.row-status", {}, badge(task.waiting ?? task.status)),
    h("a.row-main", { href: link(`tasks/${task.id}`), "data-stop": true },
      task.goal ? h("bdi.row-title", {}, task.goal) : h("code.row-title", {}, task.subject),
      h("span.row-detail", {}, h("span.capability", {}, task.capability), task.goal && mono(task.subject))),
    more(task) ?? [h("bdi.row-owner", {}, task.owner), h("span.row-age", {}, when(task.createdAt))])));
}

export const waitingRows = (tasks) => taskRows(tasks, (task) => commands(task.commands));
