// What the browser keeps between visits. Where it keeps nothing, this page still does.

const here = new Map();

export function recall(name) {
  try {
    return localStorage.getItem(`melra.${name}`);
  } catch {
    return here.get(name) ?? null;
  }
}

export function keep(name, value) {
  here.set(name, value);
  try {
    if (value === null) localStorage.removeItem(`melra.${name}`);
    else localStorage.setItem(`melra.${name}`, value);
  } catch {
    // It lasts until the page is left.
  }
}
