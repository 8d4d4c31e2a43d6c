// What a warning or an error suggests, as changes to the training form. A change has any of: `fields` to set,
// a column to `ignore` or to `use`, `reading` options to set, values that are `missing`, or a field to `focus` on.
import { path } from "../api/requests.js";
import { link } from "../ui/widgets.js";

const NAMED_FIELDS = new RegExp(
  "`((?:params|preprocess)\\.\\w+|target|task|weight|costs|metric|algorithm|image_shape|test_size|test_dataset|group_by" +
    "|order_by|shuffle|refit|time_limit|tune|delimiter|quote|decimal|encoding|header|sheet|day_first|year_first" +
    "|latest_year|missing|types)`",
  "g",
);

const asType = (column, type, words) => [`Read ${column} as ${words}`, { reading: { types: { [column]: type } } }];
const asMissing = values => values.length > 0 && [`Read ${values.join(", ")} as missing`, { missing: values }];
const shuffled = () => ["Test on random rows", { fields: { shuffle: true } }];

/** A parameter that is set is not tuned, so those that the message names are cleared. */
function tuned({ message }) {
  const params = Object.fromEntries([...message.matchAll(/`params\.(\w+)`/g)].map(found => [found[1], null]));
  return message.includes("`tune: {}`") && ["Tune the parameters", { fields: { tune: {}, params } }];
}

/** The values that a message lists after these words, apart from any that it had to escape. */
function listedAfter(words, message) {
  const rest = message.includes(words) ? message.split(words).at(-1) : "";
  return [...rest.matchAll(/(?:^|, )'([^'\\]+)'/g)].map(found => found[1]);
}

// By the warning's code. Each gives a label and a change, or nothing.
const CURES = {
  target_leak: ({ column }) => [`Leave ${column} out`, { ignore: column }],
  column_left_out: ({ column, message }) => message.includes("`features`") && [`Use ${column} anyway`, { use: column }],
  task_guessed: () => ["Predict a quantity", { fields: { task: "regression" } }],
  split_by_time: shuffled,
  split_by_folder: shuffled,
  many_categories: () => ["Learn from all categories", { fields: { preprocess: { target_encoding: true } } }],
  blank_target: ({ message }) =>
    message.includes("self_training") && ["Learn from them too", { fields: { params: { self_training: true } } }],
  poor_probabilities: () => ["Let auto choose", { fields: { algorithm: "auto" } }],
  overfit: tuned,
  underfit: tuned,
  doubtful_header: () => ["Read that row as data", { reading: { header: false } }],
  placeholder: ({ message }) => asMissing(JSON.parse(message.match(/`missing` to (\[[^[]*\])\.$/)?.[1] ?? "[]")),
  missing_or_category: ({ message }) => asMissing(listedAfter(" holds ", message)),
  mixed_column: ({ message }) => asMissing(listedAfter(" because of ", message)),
  unreadable_values: ({ message }) => asMissing(listedAfter(" apart from ", message)),
  dates_as_numbers: ({ column }) => asType(column, "datetime", "dates"),
  dotted_codes: ({ column }) => asType(column, "number", "numbers"),
  identifier_as_category: ({ column }) => asType(column, "number", "numbers"),
};

/** Pairs of a label and a change: the cure if one is known, and a way to each other field that the message names. */
export function curesOf({ code, column, message, detail = message }) {
  const cure = Object.hasOwn(CURES, code) && CURES[code]({ column, message: detail });
  const named = new Set([...detail.matchAll(NAMED_FIELDS)].map(found => found[1]));
  const others = [...named].filter(name => !cure || !JSON.stringify(cure[1]).includes(`"${name.split(".").at(-1)}":`));
  return [...(cure ? [cure] : []), ...others.map(name => [`Set ${name}…`, { focus: name }])];
}

/** The address of the training form, filled in from a `job` or a `version`, and then changed. */
export function againAddress(model, origin, change) {
  const query = new URLSearchParams({ ...origin, ...(change && { change: JSON.stringify(change) }) });
  return `${path("train", model)}?${query}`;
}

/** For `warnings`, on pages other than the training form. */
export const cureLinks = (model, origin) => notice =>
  curesOf(notice).map(([label, change]) => link(againAddress(model, origin, change), label, "button.small"));
