// How statuses, times and amounts are put to a person.

// Each has its words, its tone and its icon.
const STATUSES = new Map(Object.entries({
  verified_success: ["Verified", "good", "check"],
  verified_complete: ["Verified", "good", "check"],
  planned: ["Planned", "busy", "dashed"],
  pending: ["Pending", "idle", "dashed"],
  running: ["Running", "busy", "spinner"],
  verifying: ["Verifying", "busy", "spinner"],
  awaiting_approval: ["Needs approval", "warn", "clock"],
  awaiting_input: ["Needs an answer", "warn", "question"],
  recovery_required: ["Outcome unknown", "warn", "question"],
  approved: ["Approved", "busy", "clock"],
  expired: ["Lapsed", "idle", "clock"],
  policy_blocked: ["Blocked", "deny", "ban"],
  partial: ["Not verified", "bad", "alert"],
  failed: ["Failed", "bad", "cross"],
  damaged: ["Damaged", "bad", "alert"],
  budget_exhausted: ["Out of time", "bad", "clock"],
  compensated: ["Undone", "idle", "undo"],
  working: ["Working", "busy", "spinner"],
  blocked: ["Blocked", "warn", "clock"],
  done: ["Done", "good", "check"],
  gone: ["Gone", "bad", "cross"],
}));

export const GROUPS = {
  verified: { name: "Verified", tone: "good" },
  active: { name: "In progress", tone: "busy" },
  waiting: { name: "Waiting", tone: "warn" },
  failed: { name: "Failed", tone: "bad" },
  blocked: { name: "Blocked", tone: "deny" },
  cancelled: { name: "Cancelled", tone: "idle" },
};

export const sentence = (code) => code.charAt(0).toUpperCase() + code.slice(1).replaceAll("_", " ");

export function statusOf(status) {
  const [name, tone, icon] = STATUSES.get(status) ?? [sentence(status), "idle", "minus"];
  return { name, tone, icon };
}

export const number = (count) => count.toLocaleString("en");
export const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;
export const short = (id) => id.slice(0, 8);
export const sum = (counts) => Object.values(counts).reduce((total, each) => total + each, 0);
export const moment = (stamp) => new Date(stamp).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export function length(ms) {
  const [size, unit] = [[86_400_000, "day"], [3_600_000, "h"], [60_000, "min"], [1000, "s"]].find(
    ([least]) => ms >= least,
  ) ?? [1, "ms"];
  const count = Math.floor(ms / size);
  return unit === "day" ? counted(count, unit) : `${count} ${unit}`;
}

export function age(stamp) {
  const ms = Date.now() - Date.parse(stamp);
  if (ms < -5000) return `in ${length(-ms)}`;
  return ms < 60_000 ? "just now" : `${length(ms)} ago`;
}

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log2(count || 1) / 10));
  return `${Number((count / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}
