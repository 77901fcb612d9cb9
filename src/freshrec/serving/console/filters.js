// Turns a filter into the rows of a form, and back. A row has a `field`, an `operator` and `values`. What no such row
// can hold, such as an `$or` among other conditions, becomes a row of `json`, so that editing loses nothing.
import { isScalar } from "./format.js";

export const OPERATORS = {
  is: "is",
  not: "is not",
  all: "has all of",
  gte: "is at least",
  gt: "is more than",
  lte: "is at most",
  lt: "is less than",
};

const isValues = (test) => [test].flat().length > 0 && [test].flat().every(isScalar);
const isOperators = (test) => !isScalar(test) && !Array.isArray(test);

export function toRows(filter) {
  return Object.entries(filter).flatMap(([field, test]) => {
    if (field === "$and") return test.flatMap(toRows);
    const tests = isOperators(test) ? Object.entries(test) : [["is", test]];
    const fits = ([operator, values]) => Object.hasOwn(OPERATORS, operator) && isValues(values);
    if (!tests.every(fits)) return [{ json: { [field]: test } }];
    return tests.map(([operator, values]) => ({ field, operator, values: [values].flat() }));
  });
}

export function filterOfRow({ json, field, operator, values }) {
  if (json) return json;
  const given = values.length === 1 && operator !== "all" ? values[0] : values;
  return { [field]: operator === "is" ? given : { [operator]: given } };
}

export function toFilter(rows) {
  const [tests, clashing] = [new Map(), []];
  for (const [field, test] of rows.flatMap((row) => Object.entries(filterOfRow(row)))) {
    const other = tests.get(field);
    const merges = () =>
      isOperators(other) && isOperators(test) && Object.keys(test).every((key) => !Object.hasOwn(other, key));
    if (field === "$and") clashing.push(...[test].flat());
    else if (!tests.has(field)) tests.set(field, test);
    else if (merges()) tests.set(field, { ...other, ...test });
    else clashing.push({ [field]: test });
  }
  return { ...Object.fromEntries(tests), ...(clashing.length && { $and: clashing }) };
}

// The rows of a filter that is one `$or` of single conditions, or else null.
export function toAnyRows(filter) {
  const branches = Object.keys(filter).length === 1 && filter.$or?.map(toRows);
  return branches && branches.length > 1 && branches.every((rows) => rows.length === 1) ? branches.flat() : null;
}
