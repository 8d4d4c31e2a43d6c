// Packs files into a zip, uncompressed, as PKWARE's APPNOTE describes it.

const [MOST_FILES, MOST_BYTES] = [0xfffe, 0xffffffff];
const [VERSION, UTF8_NAMES, FIRST_OF_1980] = [20, 0x800, 0x21];
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

function crc32(bytes) {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

const u16 = (...values) => values.flatMap(value => [value & 255, (value >>> 8) & 255]);
const u32 = (...values) => values.flatMap(value => u16(value, value >>> 16));

/** `members` are pairs of a path and a file. The same ones always give the same bytes. */
export async function zip(members, name) {
  const tooLarge = new Error(`That is too much to pack here. Make ${name} yourself, and drop that.`);
  if (members.length > MOST_FILES) throw tooLarge;
  const [contents, directory] = [[], []];
  let offset = 0;
  for (const [path, file] of members.toSorted(([a], [b]) => (a < b ? -1 : 1))) {
    const written = new TextEncoder().encode(path);
    const end = offset + 30 + written.length + file.size;
    if (end >= MOST_BYTES) throw tooLarge;
    const crc = crc32(new Uint8Array(await file.arrayBuffer()));
    const about = [
      ...u16(VERSION, UTF8_NAMES, 0, 0, FIRST_OF_1980),
      ...u32(crc, file.size, file.size),
      ...u16(written.length, 0),
    ];
    contents.push(Uint8Array.of(...u32(0x04034b50), ...about, ...written), file);
    directory.push(
      Uint8Array.of(...u32(0x02014b50), ...u16(VERSION), ...about, ...u16(0, 0, 0), ...u32(0, offset), ...written),
    );
    offset = end;
  }
  const size = directory.reduce((sum, entry) => sum + entry.length, 0);
  const ending = Uint8Array.of(
    ...u32(0x06054b50),
    ...u16(0, 0, members.length, members.length),
    ...u32(size, offset),
    ...u16(0),
  );
  return new File([...contents, ...directory, ending], name);
}
