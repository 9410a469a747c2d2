// Makes the page match a new one in place, so that a live update keeps focus, selection and scrolling.

const keyOf = (node) => node.dataset?.key;
const isAlike = (one, other) => one.nodeName === other.nodeName && keyOf(one) === keyOf(other);

export function morph(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let at = parent.firstChild;
  for (const fresh of wanted) {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : at;
    keyed.delete(keyOf(fresh));
    const kept = old && isAlike(old, fresh) ? update(old, fresh) : fresh;
    if (kept === at) at = at.nextSibling;
    else parent.insertBefore(kept, at);
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a section is open is for the reader to say.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
    if (name === "value" && old !== document.activeElement) old.value = value ?? "";
  }
  const chosen = old instanceof HTMLSelectElement && fresh.value;
  morph(old, [...fresh.childNodes]);
  if (chosen !== false) old.value = chosen;
  return old;
}
