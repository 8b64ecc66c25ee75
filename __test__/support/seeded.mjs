/** Returns a function that picks one of its items, in an order that only `seed` decides. */
export function seeded(seed) {
  let state = seed;
  return (items) => {
    state = (state * 48271) % 2147483647;
    return items[state % items.length];
  };
}
