// Applies the chosen theme before the first paint, which a module would be too late for.

try {
  document.documentElement.dataset.theme = localStorage.getItem("melra.theme") ?? "system";
} catch {
  document.documentElement.dataset.theme = "system";
}
