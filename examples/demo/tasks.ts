// A small shop's code, and a night's work on it.
import { commit, finish, say, shell, write } from "./agent.js";

const cart = (body: string) => `export function total(items) {\n${body}\n}`;
const slug = (body: string) => `export const slug = (title) =>\n  ${body};`;

export const FILES = {
  "cart.mjs": cart("  return items.reduce((sum, item) => sum + item.price, 0);"),
  "slug.mjs": slug('title.toLowerCase().replaceAll(" ", "-")'),
  "test.mjs": `import { total } from "./cart.mjs";
import { slug } from "./slug.mjs";

const cases = [
  ["an empty cart costs nothing", total([]), 0],
  ["prices add up", total([{ price: 2 }, { price: 3 }]), 5],
  ["a slug has no spaces", slug("Red Bucket"), "red-bucket"],
];
for (const [name, got, wanted] of cases) {
  console.log(got === wanted ? \`ok    \${name}\` : \`FAIL  \${name}: got \${got}, wanted \${wanted}\`);
  if (got !== wanted) process.exitCode = 1;
}`,
};

export interface Task {
  name: string;
  prompt: string;
  /** What the agent does on each turn. A second turn is a repair. */
  turns: string[][];
  /** Set to leave the work on a branch, for review. */
  branch?: string;
}

/** A task that adds one file, and passes the check at once. */
const simple = (name: string, prompt: string, usd: number, path: string, text: string): Task => ({
  name,
  prompt,
  turns: [
    [
      say("I'll look at how the code is laid out first."),
      shell("git ls-files"),
      write(path, text),
      ...Array.from({ length: Math.round(usd * 3) }, () => shell("node test.mjs")),
      commit(prompt),
      say("Done, and the tests pass."),
      finish(usd),
    ],
  ],
});

export const TASKS: Task[] = [
  {
    name: "cart-quantities",
    prompt: "Count each item's quantity in the cart's total",
    turns: [
      [
        say("`total` adds each price once, whatever the quantity. I'll multiply the two."),
        shell("grep -n price cart.mjs"),
        write(
          "cart.mjs",
          cart("  return items.reduce((sum, item) => sum + item.price * item.quantity, 0);"),
        ),
        commit("Multiply each price by its quantity"),
        finish(0.84),
      ],
      [
        say("The check found items with no quantity, which now give NaN. They should count once."),
        write(
          "cart.mjs",
          cart(`  let sum = 0;
  for (const { price, quantity = 1 } of items) {
    sum += price * quantity;
  }
  return sum;`),
        ),
        shell("node test.mjs"),
        commit("Count an item with no quantity once"),
        say("All three tests pass."),
        finish(0.57),
      ],
    ],
  },
  simple(
    "format-prices",
    "Format prices in the shopper's currency",
    1.12,
    "money.mjs",
    'export const money = (amount, currency) =>\n  amount.toLocaleString("en", { style: "currency", currency });',
  ),
  {
    name: "unicode-slugs",
    prompt: "Keep accented letters readable in slugs",
    turns: [
      [
        say("I'll strip the accents, then drop whatever is not a letter."),
        write("slug.mjs", slug('title.normalize("NFD").toLowerCase().replace(/[^a-z]/g, "")')),
        commit("Strip accents from slugs"),
        finish(0.66),
      ],
      [say("I could not find why the dash goes missing."), finish(0.31)],
    ],
  },
  simple(
    "stock-levels",
    "Warn when an item is nearly sold out",
    0.48,
    "stock.mjs",
    "export const isLow = ({ stock }) => stock < 5;",
  ),
  simple(
    "sales-tax",
    "Add sales tax at checkout",
    1.93,
    "tax.mjs",
    "export const withTax = (amount, rate) => Math.round(amount * (1 + rate) * 100) / 100;",
  ),
  {
    ...simple(
      "gift-cards",
      "Propose a design for gift cards",
      0.72,
      "GIFT_CARDS.md",
      "# Gift cards\n\nA card is a code and a balance. It is applied after tax.",
    ),
    branch: "design/gift-cards",
  },
  simple(
    "sort-by-price",
    "Let shoppers sort by price",
    0.39,
    "sort.mjs",
    "export const byPrice = (a, b) => a.price - b.price;",
  ),
  simple(
    "readme",
    "Explain how to run the tests",
    0.21,
    "README.md",
    "# Beach shop\n\nRun the tests with `node test.mjs`.",
  ),
];

/** Goes on for an hour, to be watched, steered and stopped. */
export const LONG_TASK: Task = {
  name: "search-index",
  prompt: "Add a search index for the catalogue",
  turns: [
    Array.from({ length: 100 }, () => [
      say("I'll check that the tests still pass before I go on."),
      shell("node test.mjs"),
      say("They do. Next, which files mention a title?"),
      shell("git grep -c title"),
    ]).flat(),
  ],
};
