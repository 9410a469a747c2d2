const assert = require("node:assert");
const { test } = require("node:test");
const { add } = require("adder");

test("adds", () => assert.strictEqual(add(2, 3), 5));
