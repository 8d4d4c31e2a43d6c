// Which of a file's own columns, such as its ids, are copied into the answers.

const [HEADER_BYTES, MOST_KEPT] = [65_536, 20];
const FILE_NAMES = "file"; // the column that the service gives a zip's pictures
const NAMED_AS_ID = /(\b|_)(id|ID|Id)$|[a-z](ID|Id)$|^file$/;

const folded = name => name.toLowerCase().replaceAll("_", " ");
const takenColumns = ({ image, inputs }) =>
  image?.columns ?? inputs.filter(input => !input.unused).map(input => input.name);

/** The training file's columns that the model neither takes nor predicts. */
export function spareColumns({ signature, target, targets }) {
  if (signature.image && !signature.image.columns) return [FILE_NAMES];
  const used = new Set([...takenColumns(signature), target, ...(targets ?? [])]);
  return signature.reading.columns.filter(name => !used.has(name));
}

/** The names in a text file's first line, if that is plainly a header with some of `known`. */
async function headerOf(file, known) {
  const [line] = (await file.slice(0, HEADER_BYTES).text()).split(/[\r\n]/);
  const readings = [",", ";", "\t", "|"].map(mark =>
    line.split(mark).map(cell => cell.trim().replace(/^"(.*)"$/, "$1")),
  );
  return readings.find(names => names.some(name => known.has(folded(name))));
}

/** The training file's column that is named as its rows' ids, if it had one. */
export const idColumn = version => spareColumns(version).find(name => NAMED_AS_ID.test(name));

/** Whether a file is text, and has this column in its first line. */
export const hasColumn = async (file, name) => Boolean(await headerOf(file, new Set([folded(name)])));

/** A guess, since only the service can read every format: the file's other columns, or else the training file's. */
export async function likelyKept(file, version) {
  if (version.signature.image && /\.zip$/i.test(file.name)) return [FILE_NAMES];
  const known = new Set(takenColumns(version.signature).map(folded));
  const others = (await headerOf(file, known))?.filter(
    name => name && !known.has(folded(name)) && !/["\ufffd]/.test(name),
  );
  const kept = [...new Set(others ?? (version.signature.image ? [] : spareColumns(version)))].slice(0, MOST_KEPT);
  return kept.length ? kept : null;
}

/** What is left of a guess once the service has named the columns that the file lacks. */
export function withoutAbsent(keep, { errors = [] }) {
  const present = keep.filter(name => !errors.some(fault => fault.column === name));
  return present.length > 0 && present.length < keep.length ? present : null;
}
