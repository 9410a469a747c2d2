// Asks for the token.

import { h } from "../dom.js";
import { mark } from "./frame.js";
import { mono, prose } from "./parts.js";

export function signInPage(refusal) {
  return h("main.entrance", { "data-key": "entrance" },
    h("form.card", {},
      mark(40),
      h("h1", {}, "Sign in to the console"),
      h("p", {}, "Enter ", mono("MELRA_HTTP_TOKEN"), ", or the token that ", mono("melra serve --http"),
        " printed when it started."),
      h("label", { for: "token" }, "Token"),
      h("input", { id: "token", type: "password", autocomplete: "off", "aria-describedby": "refusal" }),
      h("p.refusal", { id: "refusal", role: "alert" }, refusal && prose(refusal)),
      h("button.button.primary", {}, "Sign in"),
      h("p.small", {}, "Or start it with ", mono("--open"), ", which signs you in.")));
}
