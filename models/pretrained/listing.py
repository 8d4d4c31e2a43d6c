"""The encoders that the operator allows. Nothing else is ever fetched or loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, ValidationError, model_validator

from modelkiln.models.common.errors import Invalid, did_you_mean, listing, quote
from modelkiln.models.common.names import Name
from modelkiln.models.common.settings import Settings
from modelkiln.models.common.types import Record, Strict, invalid_fields

NO_ENCODER = "none"
WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
PATCH = 16
"""The side, in pixels, of the square that a picture encoder reads as one token."""
OPERATIONS_PER_SECOND = 6e10  # of one core, in float32

Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]


class UsedEncoder(Record):
    """The pretrained network that a version's graph holds."""

    name: str
    repository: str
    sha256: str
    """Of the weights as they were published."""
    licence: str
    token_seconds: float = Field(gt=0)
    """About how long one core takes for each token."""


class EncoderEntry(Strict):
    """A vision transformer with timm's names for its weights, or a BERT with those of `transformers`."""

    name: Name
    takes: Literal["pictures", "text"]
    description: str = ""
    licence: str
    repository: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*/\w[\w.-]*$")]
    """On Hugging Face."""
    revision: str = "main"
    files: dict[Literal["model.safetensors", "tokenizer.json"], Sha256]
    """The SHA-256 of each file."""
    features: PositiveInt
    """How many it makes of a picture or a text."""
    layers: PositiveInt
    heads: PositiveInt
    side: int = Field(160, ge=PATCH, le=1024, multiple_of=PATCH)
    """The side of the square, in pixels, to which it stretches every picture."""
    max_tokens: int = Field(256, ge=4, le=512)
    """How much of a text it reads."""
    multilingual: bool = False
    automatic: bool = True
    """Whether `auto` may try it unasked."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = {WEIGHTS, TOKENIZER} if self.takes == "text" else {WEIGHTS}
        if self.files.keys() != needed:
            raise ValueError(f"an encoder of {self.takes} has the `files` {listing(sorted(needed))}")
        if self.features % self.heads:
            raise ValueError("`features` has to be a multiple of `heads`")
        if self.name == NO_ENCODER:
            raise ValueError(f"`name` may not be {NO_ENCODER}")
        return self

    @property
    def token_seconds(self) -> float:
        """A layer multiplies each token by 12 × features² weights, and adds as often."""
        return 24 * self.layers * self.features**2 / OPERATIONS_PER_SECOND

    def used(self) -> UsedEncoder:
        return UsedEncoder(
            name=self.name,
            repository=self.repository,
            sha256=self.files["model.safetensors"],
            licence=self.licence,
            token_seconds=self.token_seconds,
        )


BUILT_IN = [
    EncoderEntry(
        name="vit-small",
        takes="pictures",
        description="A small vision transformer, trained on the 21,000 classes of ImageNet-21k.",
        licence="Apache-2.0",
        repository="timm/vit_small_patch16_224.augreg_in21k",
        revision="e92009a28e352478c6e975418e05faa03b337559",
        files={"model.safetensors": "63a99b748a5685b179446b88068c779b1378017d091eaa4cf07c4a58ed32a76d"},
        features=384,
        layers=12,
        heads=6,
    ),
    EncoderEntry(
        name="minilm",
        takes="text",
        description="A small sentence encoder for English.",
        licence="Apache-2.0",
        repository="sentence-transformers/all-MiniLM-L6-v2",
        revision="8e2a56f90460eff3a6ec43651cd7b15ff4d28c1a",
        files={
            "model.safetensors": "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
            "tokenizer.json": "be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037",
        },
        features=384,
        layers=6,
        heads=12,
    ),
    EncoderEntry(
        name="minilm-multilingual",
        takes="text",
        description="A sentence encoder for 50 languages, which puts a text near its translations.",
        licence="Apache-2.0",
        repository="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        files={
            "model.safetensors": "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
            "tokenizer.json": "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
        },
        features=384,
        layers=12,
        heads=12,
        max_tokens=128,
        multilingual=True,
    ),
]


def listed_encoders(settings: Settings) -> list[EncoderEntry]:
    """The entries that the `encoders` setting names, in its order. Left out, it is the built-in ones."""
    if not settings.encoders:
        return BUILT_IN
    names = [name for name in settings.encoders if name != NO_ENCODER]
    entries = [
        _read_entry(Path(name)) if name.endswith(".json") else find_encoder(BUILT_IN, name, "encoders")
        for name in names
    ]
    return list({entry.name: entry for entry in entries}.values())


def _read_entry(file: Path) -> EncoderEntry:
    try:
        return EncoderEntry.model_validate_json(file.read_bytes())
    except OSError as error:
        raise Invalid(f"`encoders`: {file} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        raise Invalid(f"`encoders`: {file} is wrong. {invalid_fields(error.errors()).detail}") from None


def find_encoder(entries: Sequence[EncoderEntry], name: str, field: str) -> EncoderEntry:
    """The entry of this name, which a user gave as `field`."""
    by_name = {entry.name: entry for entry in entries}
    if name not in by_name:
        choice = f" Choose from {listing(by_name)}." if by_name else " The operator allows none."
        raise Invalid(
            f"`{field}`: there is no encoder {quote(name)}.{did_you_mean(name, by_name) or choice}",
            code="unknown_encoder",
        )
    return by_name[name]
