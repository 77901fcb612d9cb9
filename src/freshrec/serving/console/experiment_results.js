// One experiment's rows of the A/B report.
import { decimal, percent, plural, signed } from "./format.js";
import { el, hint, pill, table } from "./view.js";

const RATES = [
  { key: "click_rate", title: "Click rate", about: "Shown items that drew feedback", format: percent },
  { key: "conversion_rate", title: "Conversion rate", about: "Users who bought anything", format: percent },
  { key: "value_per_user", title: "Value a user", about: "Such as revenue, less refunds", format: decimal },
];
const VERDICTS = { win: ["better", "good"], loss: ["worse", "bad"], unclear: ["unclear", ""] };

export function experimentResults(rows) {
  if (!rows.length) return el("p", "", "There are no results yet. They come from impressions that name a variant.");
  const rates = rows.some((row) => row.conversions || row.value) ? RATES : RATES.slice(0, 1);
  const cells = rows.map((row) => [
    [
      el("b", "", row.variant),
      " ",
      row.baseline === row.variant && pill("baseline"),
      row.baseline == null && pill("not compared"),
    ],
    [
      plural(row.users, "user"),
      el("small", "", `${plural(row.impressions, "item")} shown, ${plural(row.purchases, "purchase")}`),
    ],
    ...rates.map((rate) =>
      figure(
        row,
        rate,
        rows.find((other) => other.variant === row.baseline),
      ),
    ),
  ]);
  const cap = rows[0].value_cap;
  return [
    mismatch(rows) || conclusion(rows, rates),
    table(["Variant", "Traffic", ...rates.map(({ title, about }) => [title, about])], cells, null, "stack"),
    hint(
      "The range under a figure is its 95% interval, which holds however often you look. A difference is unclear until chance is an unlikely cause.",
      cap != null && ` No user counts for more than ${cap.toLocaleString("en")} in value.`,
    ),
  ];
}

function figure(row, { key, format }, baseline) {
  const [{ value, low, high }, difference] = [row[key], row[`${key}_difference`]];
  const [word, tone] = VERDICTS[difference?.verdict] ?? [];
  const lift =
    difference?.value != null && baseline[key].value
      ? `${signed(difference.value / baseline[key].value, percent)}, `
      : "";
  return [
    el("b", "", format(value)),
    " ",
    difference && pill(lift + word, tone),
    low != null && el("small", "", `${format(low)} to ${format(format === percent ? Math.min(high, 1) : high)}`),
  ];
}

function conclusion(rows, rates) {
  const findings = rows.flatMap((row) =>
    ["win", "loss"].flatMap((verdict) => {
      const names = rates
        .filter(({ key }) => row[`${key}_difference`]?.verdict === verdict)
        .map(({ title }) => title.toLowerCase());
      const listed = new Intl.ListFormat("en").format(names);
      return names.length ? `${row.variant} is ${VERDICTS[verdict][0]} than ${row.baseline} in ${listed}. ` : [];
    }),
  );
  return el(
    "p",
    "conclusion",
    findings.length ? findings : "No variant is clearly better or worse than the baseline so far.",
  );
}

function mismatch(rows) {
  if (!rows[0].sample_ratio_mismatch) return null;
  const split = rows.filter((row) => row.expected_share).map((row) => `${row.variant} ${percent(row.expected_share)}`);
  const advice = `Users are not split as configured (${split.join(", ")}), so these results may be biased.`;
  return el("p", "banner bad", el("b", "", "Sample ratio mismatch. "), advice);
}
