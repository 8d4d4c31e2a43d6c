"""ARFF, Weka's format: a declaration of each column, and then comma-separated rows."""

import io
import re
from typing import IO

from modelkiln.models.common.errors import Unreadable
from modelkiln.models.data.formats.csv import read_rows
from modelkiln.models.data.raw.column_names import header_names
from modelkiln.models.data.raw.limits import check_width
from modelkiln.models.data.raw.table import RawData, ReadContext
from modelkiln.models.data.text.csv_rows import RowReader
from modelkiln.models.data.text.dialect import Dialect
from modelkiln.models.data.text.encoding import read_line
from modelkiln.models.data.text.header import TableLayout
from modelkiln.models.data.text.sniff import TextLayout, sample_lines

_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{|\w*)""")


def is_arff(lines: list[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("%")), "")
    return re.match(r"(?i)@relation\s", first) is not None


def read_arff(stream: IO[bytes], context: ReadContext) -> RawData:
    """Read the rows by the layout that the file declares. Nominal and string columns are categories."""
    header, kinds = [], []
    while (line := read_line(stream).decode()) and not line.strip().lower().startswith("@data"):
        if attribute := _ATTRIBUTE.match(line):
            header.append(attribute[1] or attribute[2] or attribute[3] or "")
            kinds.append(attribute[4].lower())
            check_width(len(header), context.limits)
    rows = "".join(line for line in sample_lines(stream) if not line.startswith("%"))
    if not header or "relational" in kinds or rows.lstrip().startswith("{"):
        raise Unreadable("The ARFF file is sparse or relational, or declares no attributes. Save it as CSV.")
    names, warnings = header_names(header, context)
    quote = '"' if re.search(r'(?m)(?:^|,) *"', rows) else "'"
    table = TableLayout(names, header, 0, len(names), warnings)
    start, end = stream.tell(), stream.seek(0, io.SEEK_END)
    layout = TextLayout(Dialect("," if "," in rows else "\t", quote, "\\"), table, start, end, ".", "%")
    nominal = {name for name, kind in zip(names, kinds, strict=True) if kind in ("{", "string")}
    data = read_rows(RowReader(stream, layout, context), context, nominal)
    for column in data.columns:
        if column.name in nominal and column.cells is not None:
            column.cells = ["" if cell.strip() == "?" else cell for cell in column.cells]
            column.type = "category"
    return data
