"""What counts as a word of free text."""

import unicodedata
from functools import cache
from itertools import groupby

LETTERS_END = 0x32400  # Unicode has none past this
# Kana and Chinese characters, which are written without spaces.
UNSPACED = range(0x3041, 0x3097), range(0x30A1, 0x30FB), range(0x3400, 0x4DC0), range(0x4E00, 0xA000)


@cache
def word_pattern() -> str:
    """A word's pattern: two or more letters, marks, digits or underscores, or one `UNSPACED` character.

    Python's `\\w` breaks Hindi at each vowel sign, and the runtime's is ASCII. Both read ranges alike.
    """
    unspaced = set[int]().union(*UNSPACED)

    def in_words(code: int) -> bool:
        return unicodedata.category(chr(code))[0] in "LMN" and code not in unspaced

    runs = (list(run) for wanted, run in groupby(range(LETTERS_END), in_words) if wanted)
    alone, together = ("".join(f"{chr(run[0])}-{chr(run[-1])}" for run in each) for each in (UNSPACED, runs))
    return f"[{alone}]|[_{together}]{{2,}}"
