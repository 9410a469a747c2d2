// The list of tasks, with its search and filters.

import { read } from "../api.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { here, link } from "../route.js";
import { GROUPS, counted, sentence } from "../words.js";
import { fault } from "./frame.js";
import { command, empty, heading, indexing, mono, pager, searchField, tabs, taskRows } from "./parts.js";

const KINDS = ["file", "terminal", "http", "browser", "computer", "memory", "history", "mesh", "system"];

function filters(query) {
  const kind = (value, name) => h("option", { value, selected: (query.kind ?? "") === value }, name);
  const status = (value, name) => [name, here({ status: value, before: "" }), (query.status ?? "") === value];
  return h("div.filters", { "data-key": "filters", "data-top": true, role: "search" },
    searchField("q", query.q, "Search tasks"),
    h("span.select", {},
      h("select", { name: "kind", "aria-label": "Kind of effect", "data-filter": true },
        kind("", "All effects"), KINDS.map((each) => kind(each, each === "http" ? "HTTP" : sentence(each)))),
      icon("chevron")),
    tabs("Status", [status("", "All"), ...Object.entries(GROUPS).map(([group, { name }]) => status(group, name))]),
    query.owner && h("a.button", { href: here({ owner: "", before: "" }) }, "Not only ", mono(query.owner)));
}

function nothing(query) {
  if (!Object.values(query).some(Boolean)) {
    return empty("tasks", "No tasks yet", "Connect an agent, and its work shows here.", command("melra setup"));
  }
  return empty("search", "No task matches",
    "A search finds how words start in commands, paths, errors and ids, and from 3 letters on in goals. "
      + "Contents and output are not searched.",
    h("a.button", { href: link("tasks") }, "Clear the filters"));
}

function list(data, query) {
  return [
    data.indexing && indexing(),
    h("div.card", { "data-key": "list" }, data.tasks.length ? taskRows(data.tasks) : nothing(query)),
    pager(counted(data.total, "task"),
      ["Newest", query.before && here({ before: "" })], ["Older", data.next && here({ before: data.next })]),
  ];
}

export const tasks = {
  title: "Tasks",
  load: ({ query }) => read("tasks", query),
  show: (data, { query }, error) => [
    heading("Tasks", { below: "Every effect that was asked for, newest first." }),
    filters(query),
    error ? fault(error) : list(data, query),
  ],
};
